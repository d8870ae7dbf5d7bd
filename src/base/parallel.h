// Loops whose steps run on several threads.
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef bool (*ParallelStep)(void *context, void *item, GError **error);

// `threads` is 0 for one on each processor. Stops soon after a step fails, with the error of the earliest
// item that failed.
bool parallel_each(const GPtrArray *items, unsigned threads, ParallelStep step, void *context,
                   GError **error);

// Numbered items that are best taken with their neighbours, which share frames or directories.
typedef struct {
    size_t first, end;
    size_t longest_run;
    uint64_t (*size_of)(void *context, size_t item); // in bytes, of which a run has a few MiB; may be NULL
    bool (*run)(void *context, size_t first, size_t end, GError **error);
    void *context;
} ParallelRuns;

// The same, on every processor, with a run of items for each step.
bool parallel_runs(const ParallelRuns *runs, GError **error);
