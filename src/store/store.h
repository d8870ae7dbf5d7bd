// The caches and counters that all sources of one process share.
#pragma once

#include "base/fd_pool.h"
#include "base/progress.h"
#include "net/http.h"
#include "store/block_cache.h"
#include "store/disk_cache.h"

#include <stdatomic.h>

typedef struct {
    uint64_t cache_size;   // 0 for the default
    const char *cache_dir; // NULL for the default
    ProgressStyle progress;
    uint64_t disk_quota; // 0 for the default
    HttpOptions http;
} StoreOptions;

typedef struct {
    BlockCache *blocks;
    DiskCache *disk;
    FdPool *fds;
    Http *http;
    GThreadPool *background; // made when it is first needed
    _Atomic ProgressStyle progress;
    _Atomic uint64_t bytes_read; // from bundle files
} Store;

Store *store_new(const StoreOptions *options);
// Runs `work` on another thread. It must end soon once `http` has been stopped.
void store_run_later(Store *store, void (*work)(void *context), void *context);
// Every source must be gone, but for those that such work holds.
void store_free(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_free)
