// Turns members, in archive order, into the index of the tree that GNU tar would extract.
#pragma once

#include "bundle/index.h"

typedef struct {
    const char *path; // clean
    mode_t mode;
    struct timespec mtime;
    uint64_t size;
    uint64_t at;           // offset of the data, or a device's number
    const GArray *extents; // of Extent, for a sparse file
    const char *target;    // of a symbolic link
    const char *link;      // clean path of the earlier member that this one is a hard link to
    bool link_has_data;    // cpio stores the bytes with the last of the links
    Digest digest;
} Member;

typedef struct IndexBuilder IndexBuilder;

// Directories that no member describes get `implied_mtime`.
IndexBuilder *index_builder_new(struct timespec implied_mtime, bool with_digests);
bool index_builder_add(IndexBuilder *builder, const Member *member, GError **error);
// Adds an entry of another index under `path`, with its data `shift` bytes further on.
bool index_builder_add_entry(IndexBuilder *builder, const Index *from, uint32_t entry, const char *path,
                             uint64_t shift, GError **error);
// `facts` gives the codec, flags and sizes of the header. `frames` may be NULL.
GBytes *index_builder_finish(IndexBuilder *builder, IndexHeader facts, GBytes *frames);
void index_builder_free(IndexBuilder *builder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IndexBuilder, index_builder_free)
