#include "mount/demand.h"

#include "base/clock.h"
#include "base/limits.h"

#include <glib.h>

// A program that has been quiet this long has stopped.
#define QUIET_TIME (100 * MILLISECOND)
// A few files are not a trend.
#define FREE_MISSES 16
// A program that seeks gains nothing from pushes, so each such read cancels this many files.
#define SCATTERED_WEIGHT 16
#define ENTRIES_PER_MISS 256
#define BYTES_PER_MISS (2 * MIB)
// Only the start of each file, until the program is seen to read long ones through.
#define HEAD_SIZE (64 * KIB)
#define WHOLE_SIZE (8 * MIB)

int64_t demand_end(const Demand *demand) {
    return demand->last_miss + QUIET_TIME;
}

bool demand_has_lapsed(const Demand *demand) {
    return clock_now() >= demand_end(demand);
}

bool demand_wants_files(const Demand *demand) {
    return demand->misses[MISS_FILE] > FREE_MISSES + SCATTERED_WEIGHT * demand->misses[MISS_SCATTERED] &&
           !demand_has_lapsed(demand);
}

bool demand_wants_listings(const Demand *demand) {
    return demand->misses[MISS_LISTING] > FREE_MISSES / 2 && !demand->misses[MISS_FILE] &&
           !demand_has_lapsed(demand);
}

void demand_count(Demand *demand, MissKind kind) {
    if (demand_has_lapsed(demand)) *demand = (Demand){0};
    demand->last_miss = clock_now();
    demand->misses[kind]++;
    if (kind == MISS_LISTING ? demand_wants_listings(demand)
                             : kind == MISS_FILE && demand_wants_files(demand)) {
        demand->entry_credit += ENTRIES_PER_MISS;
        demand->byte_credit += kind == MISS_FILE ? (int64_t)BYTES_PER_MISS : 0;
    }
}

uint64_t demand_share(const Demand *demand, uint64_t size) {
    return MIN(size, demand->misses[MISS_ONWARD] >= 2 ? WHOLE_SIZE : HEAD_SIZE);
}
