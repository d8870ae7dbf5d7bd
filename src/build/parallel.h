// A loop whose steps run on several threads.
#pragma once

#include "base/error.h"

typedef bool (*ParallelStep)(void *context, void *item, GError **error);

// `threads` is 0 for one on each processor. Stops soon after a step fails, with the error of the earliest
// item that failed.
bool parallel_each(const GPtrArray *items, unsigned threads, ParallelStep step, void *context,
                   GError **error);
