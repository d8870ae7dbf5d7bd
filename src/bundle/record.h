// What the disk cache keeps of one bundle: a payload (gzip's windows, or an import), then the index,
// then the identity of the file that they describe.
#pragma once

#include "bundle/index.h"

typedef struct {
    Index index;
    GBytes *payload; // mapped
    bool imported;   // the index describes the payload, not the file
} Record;

// Ends a record whose payload has been written to `fd`, and maps it. Any failed write is ENOSPC.
bool record_finish(Record *record, int fd, GBytes *index, const struct stat *file, bool imported,
                   GError **error);
// Fails if the record is damaged, or describes another version of the file.
bool record_load(Record *record, int fd, const struct stat *file);

void record_clear(Record *record);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Record, record_clear)
