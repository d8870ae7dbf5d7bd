// Reads an archive through libarchive, once, to make its index.
#pragma once

#include "bundle/names.h"
#include "source/source.h"
#include "store/store.h"

typedef struct {
    Store *store;
    Source *file;
    const char *label;
    const NameOptions *names;
    struct timespec implied_mtime; // for directories without a header
} Scan;

// Indexes a tar where it lies, writing gzip's windows to `fd`. Fails with ESPIPE if the archive's format
// or compression allows no random access.
GBytes *scan_in_place(const Scan *scan, int fd, GError **error);
// Writes the members' bytes to `fd` as zstd frames, and indexes those.
GBytes *scan_import(const Scan *scan, int fd, GError **error);
