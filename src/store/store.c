#include "store/store.h"

#include "base/limits.h"

#define DEFAULT_CACHE_SIZE (256 * MIB)

Store *store_new(const StoreOptions *options) {
    Store *store = g_new0(Store, 1);
    store->blocks = block_cache_new(options->cache_size ? options->cache_size : DEFAULT_CACHE_SIZE);
    store->disk = disk_cache_new(options->cache_dir);
    store->fds = fd_pool_new();
    store->progress = options->progress;
    return store;
}

void store_free(Store *store) {
    block_cache_free(store->blocks);
    disk_cache_free(store->disk);
    fd_pool_free(store->fds);
    g_free(store);
}
