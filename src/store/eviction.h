// Surveys the cache directory, and removes what was used longest ago. For disk_cache.c.
#pragma once

#include "store/disk_cache.h"

// A file for each process, locked while that lives, with a line "+NAME" or "-NAME" for each change of pins.
#define PINS_FOLDER "pins-1"
// Empty files, whose mtimes say when the items of the same names were last used.
#define USES_FOLDER "uses"

typedef struct {
    uint64_t limit;  // nothing is evicted unless the cache is larger than this
    uint64_t target; // the size to bring it down to
    uint64_t spared; // this much of what is newest stays in any case
} Eviction;

// The caller holds the ledger's lock.
DiskUsage eviction_run(const char *directory, const Eviction *eviction);
