#include "store/store.h"

#include "base/cgroup.h"
#include "base/limits.h"

#include <signal.h>

#define BACKGROUND_THREADS 8
#define DEFAULT_CACHE_SIZE (256 * MIB)

Store *store_new(const StoreOptions *options) {
    Store *store = g_new0(Store, 1);
    store->blocks = block_cache_new(
        options->cache_size ? options->cache_size
                            : CLAMP(cgroup_memory_limit() / 4, LIMIT_CACHE_MIN, DEFAULT_CACHE_SIZE));
    store->disk = disk_cache_new(options->cache_dir);
    disk_cache_set_quota(store->disk, options->disk_quota);
    HttpOptions http = options->http;
    http.memory = block_cache_stats(store->blocks).capacity / 8;
    store->http = http_new(&http);
    store->fds = fd_pool_new();
    store->progress = options->progress;
    return store;
}

typedef struct {
    void (*work)(void *context);
    void *context;
} Errand;

static void run_errand(void *item, void *unused G_GNUC_UNUSED) {
    g_autofree Errand *errand = item;
    errand->work(errand->context);
}

void store_run_later(Store *store, void (*work)(void *context), void *context) {
    // The first pool starts a thread of GLib's, which must not take the signals that end a mount.
    if (g_once_init_enter(&store->background)) {
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &before);
        g_once_init_leave(&store->background,
                          g_thread_pool_new(run_errand, NULL, BACKGROUND_THREADS, false, NULL));
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    g_thread_pool_push(store->background, g_memdup2(&(Errand){work, context}, sizeof(Errand)), NULL);
}

void store_free(Store *store) {
    http_stop(store->http);
    if (store->background) g_thread_pool_free(store->background, false, true);
    http_free(store->http);
    block_cache_free(store->blocks);
    disk_cache_free(store->disk);
    fd_pool_free(store->fds);
    g_free(store);
}
