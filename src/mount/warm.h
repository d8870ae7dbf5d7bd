// Fills the kernel's caches ahead of a program that keeps missing them: first the directories that it
// missed in, then their neighbours.
//
// Only a listing can put many names into the kernel at once, so the helper lists each directory, twice.
// The first pass withholds the files (see push.h), then the small ones are pushed, and the second pass
// exposes them. Large ones follow when nothing else is waiting. For a file that was exposed before, or
// that may change on disk, the helper asks the kernel to read ahead. Nothing is downloaded for any of this.
#pragma once

#include "mount/internal.h"

typedef struct WarmJob WarmJob;

typedef struct {
    Warmer *warmer;
    uint64_t offset_flag; // to be set in each offset of the reply
    WarmJob *job;         // in a first pass
    bool by_helper, discovers;
} WarmListing;

Warmer *warm_new(Mount *mount);
// Requests must still be answered meanwhile.
void warm_stop(Warmer *warmer);
void warm_free(Warmer *warmer);
bool warm_is_busy(const Warmer *warmer);

// Before a reply with an entry: whether its attributes must not be cached.
bool warm_withholds_entry(Warmer *warmer, const TreeEntry *entry);
// Before a reply with attributes, which for a withheld file means that it is about to be opened.
bool warm_before_open(Warmer *warmer, const TreeEntry *entry, Pace pace, GError **error);
void warm_saw_read(Warmer *warmer, fuse_req_t fuse, Node *file, uint64_t offset, size_t size);

// Returns the position to list from.
uint64_t warm_begin_listing(Warmer *warmer, fuse_req_t fuse, Node *directory, uint64_t offset,
                            WarmListing *listing);
// For each entry, from the TreeVisitor: whether its attributes must not be cached.
bool warm_withholds_listed(WarmListing *listing, const char *name, const TreeEntry *entry);
