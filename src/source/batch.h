// Downloads many spans on several connections: neighbours merged, in the order of first need, and without
// what the disk cache has already. One thread makes all the calls.
#pragma once

#include "source/source.h"
#include "store/store.h"

typedef struct Batch Batch;

// Takes no reference to the array, and starts nothing.
Batch *batch_new(Store *store, const GArray *spans);
// The bytes to download.
uint64_t batch_size(const Batch *batch);
// Fails, having downloaded nothing, if they cannot fit in the disk cache. `progress` must outlive the batch.
bool batch_start(Batch *batch, Progress *progress, GError **error);
// Whether it has ended within `patience` nanoseconds.
bool batch_wait(Batch *batch, int64_t patience);
// Waits for the end, and gives the first failure.
bool batch_finish(Batch *batch, GError **error);
// Cancels what is left.
void batch_free(Batch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Batch, batch_free)

// All of the above, with progress in the store's style.
bool batch_run(Store *store, const GArray *spans, const char *subject, GError **error);
