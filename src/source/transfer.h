// Brings ranges of a file on a server into the disk cache. Threads and processes that want the same pages
// wait for the one that is getting them, for as long as that one makes progress.
#pragma once

#include "base/sha256.h"
#include "store/pages.h"
#include "store/store.h"

// What is asked for, and checked, at the least.
#define TRANSFER_BLOCK (64 * KIB)

typedef struct {
    Store *store;
    Pages pages;
    const char *url;
    const char *validator; // that each answer must have, or NULL
    const Sha256 *digests; // of each block, or NULL
} RemoteFile;

// Widens a range to whole blocks, or narrows it to the first run of those that have a page missing.
Range transfer_align(const RemoteFile *file, Range range);
bool transfer_find_missing(const RemoteFile *file, Range *range);

// Gets what is missing of an aligned range. `progress`, which may be NULL, gains the range's length.
bool transfer_range(const RemoteFile *file, Range range, Progress *progress, GError **error);

// For a server without ranges. Waits until nobody else is getting the whole file; the caller has that turn
// until it closes the descriptor.
int transfer_claim(const RemoteFile *file, GError **error);
// Gets all of a file, and sets its size if that was HTTP_UNKNOWN_SIZE.
bool transfer_whole(RemoteFile *file, Progress *progress, GError **error);
