// Fills the kernel's caches ahead of a reader that keeps missing them. Each miss earns credit, which is
// spent on the directories that missed and then on their neighbours, and lapses when the reader stops.
//
// Bytes are pushed only into files that nobody can have open, since a push would overwrite a writer's
// pages and no open is ever reported. So a directory is listed twice. The first pass withholds the
// files' attributes, which makes the kernel ask before any open; then come the bytes; the second pass
// exposes the files. For a file that is already exposed, the helper asks the kernel to read ahead.
#pragma once

#include "mount/internal.h"

typedef struct WarmJob WarmJob;

typedef struct {
    Warmer *warmer;
    uint64_t offset_flag; // to be set in each offset of the reply
    WarmJob *job;         // if the listing is the helper's
    bool discovers;       // queues the subdirectories
} WarmListing;

Warmer *warm_new(Mount *mount);
// Requests must still be answered meanwhile.
void warm_stop(Warmer *warmer);
void warm_free(Warmer *warmer);
bool warm_is_busy(const Warmer *warmer);

void warm_saw_lookup(Warmer *warmer, fuse_req_t fuse, Node *parent, const TreeEntry *entry);
void warm_saw_read(Warmer *warmer, fuse_req_t fuse, Node *file, uint64_t offset, size_t size);
// Before any reply that lets a program open the file.
void warm_expose(Warmer *warmer, const TreeEntry *entry);

// Returns the position to list from.
uint64_t warm_begin_listing(Warmer *warmer, fuse_req_t fuse, Node *directory, uint64_t offset,
                            WarmListing *listing);
// For each entry, from the TreeVisitor: whether its attributes must not be cached.
bool warm_withholds(WarmListing *listing, const char *name, const TreeEntry *entry);
