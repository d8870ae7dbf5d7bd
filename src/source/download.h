// A file on a server, read through the disk cache. A read never downloads by itself: source_read does that
// first, through these calls. Where a reader goes on through the file, what follows is fetched ahead of it.
#pragma once

#include "source/source.h"
#include "source/transfer.h"

enum {
    DOWNLOAD_ON_DEMAND = 1 << 0, // otherwise it is pinned in the disk cache
    DOWNLOAD_SCRATCH = 1 << 1,   // leaves nothing in the disk cache
};

// Copies what `file` points to. Does not wait for anything if it is on demand.
Source *download_new(const RemoteFile *file, unsigned flags);

// These take what download_new returned.
const RemoteFile *download_file(const Source *source);
// Gets what a reader is waiting for.
bool download_get(Source *source, Range range, GError **error);
// Drops bytes that turned out to be wrong. False if they had been checked, and so cannot be.
bool download_distrust(Source *source, Range range);
