// The caches and counters that all sources of one process share.
#pragma once

#include "base/fd_pool.h"
#include "base/progress.h"
#include "store/block_cache.h"
#include "store/disk_cache.h"

#include <stdatomic.h>

typedef struct {
    uint64_t cache_size;   // 0 for the default
    const char *cache_dir; // NULL for the default
    ProgressStyle progress;
} StoreOptions;

typedef struct {
    BlockCache *blocks;
    DiskCache *disk;
    FdPool *fds;
    _Atomic ProgressStyle progress;
    _Atomic uint64_t bytes_read; // from bundle files
} Store;

Store *store_new(const StoreOptions *options);
// Every source must be gone.
void store_free(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_free)
