// What programs have lately been missing in the kernel's cache, and how much guessing that has earned.
// All of it lapses when they stop. The caller holds a lock.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    MISS_LISTING,
    MISS_FILE,      // the start of a file
    MISS_ONWARD,    // a large read further on in a file whose start was read
    MISS_SCATTERED, // a read in a file whose start was not
    MISS_KINDS,
} MissKind;

typedef struct {
    int64_t last_miss;
    unsigned misses[MISS_KINDS];
    int64_t entry_credit, byte_credit;
} Demand;

void demand_count(Demand *demand, MissKind kind);
// When it lapses, unless there is another miss.
int64_t demand_end(const Demand *demand);
bool demand_has_lapsed(const Demand *demand);
// Whether a program is loading files, or walking directories.
bool demand_wants_files(const Demand *demand);
bool demand_wants_listings(const Demand *demand);
// How much of a file of this size it is likely to read.
uint64_t demand_share(const Demand *demand, uint64_t size);
