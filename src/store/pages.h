// The parts of a download that have arrived, in the disk cache. Each page has a checksum, so one that was
// damaged, or lost in a power cut, is merely missing. Pages lie in segment files, which are evicted whole.
// Nothing is kept in memory, so what one process writes every other sees at once.
#pragma once

#include "base/limits.h"
#include "store/disk_cache.h"

#define PAGE_LENGTH (16 * KIB)
#define SEGMENT_LENGTH (8 * MIB)

typedef struct {
    DiskCache *cache;
    char name[DISK_NAME_LENGTH + 1];
    uint64_t size;
} Pages;

typedef struct {
    uint64_t start, end;
} Range;

static inline uint64_t segment_end(uint64_t offset) {
    return (offset / SEGMENT_LENGTH + 1) * SEGMENT_LENGTH;
}

// False if a page is missing or, at PACE_QUICK, not in memory.
bool pages_read(const Pages *pages, void *buffer, size_t length, uint64_t offset, Pace pace);
// Narrows a range to its first run of missing pages, which ends with its segment at the latest.
// False if there is none.
bool pages_find_missing(const Pages *pages, Range *range);
void pages_discard(const Pages *pages, Range range);
// The most disk space that storing a range within one segment takes.
uint64_t pages_cost(Range range);

// Opens the segment that holds an offset, for writing and locking.
int pages_open(const Pages *pages, uint64_t offset, GError **error);
// Whole pages of one segment. Only the last page of the download may be short.
bool pages_write(const Pages *pages, int segment, const uint8_t *data, size_t length, uint64_t offset,
                 GError **error);
// Locks a range until the descriptor is closed. If it is taken, sets `range` to the other lock's.
bool pages_try_lock(int segment, Range *range);
