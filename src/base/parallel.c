#include "base/parallel.h"

#include "base/limits.h"

#include <stdatomic.h>

#define MOST_THREADS 32
#define RUN_BYTES (8 * MIB)

typedef struct {
    const GPtrArray *items;
    ParallelStep step;
    void *context;
    atomic_uint next;
    GMutex lock; // guards the rest
    GError *error;
    guint failed;
} Loop;

static void *work(void *context) {
    Loop *loop = context;
    for (guint i; (i = loop->next++) < loop->items->len;) {
        g_autoptr(GError) cause = NULL;
        if (loop->step(loop->context, loop->items->pdata[i], &cause)) continue;
        loop->next = loop->items->len;
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&loop->lock);
        if (loop->error && loop->failed < i) break;
        g_clear_error(&loop->error);
        loop->error = g_steal_pointer(&cause);
        loop->failed = i;
    }
    return NULL;
}

bool parallel_each(const GPtrArray *items, unsigned threads, ParallelStep step, void *context,
                   GError **error) {
    Loop loop = {.items = items, .step = step, .context = context};
    GThread *helpers[MOST_THREADS];
    threads = MIN(threads ? threads : g_get_num_processors(), MIN(items->len, MOST_THREADS));
    for (unsigned i = 1; i < threads; i++) helpers[i] = g_thread_new("work", work, &loop);
    work(&loop);
    for (unsigned i = 1; i < threads; i++) g_thread_join(helpers[i]);
    if (!loop.error) return true;
    g_propagate_error(error, loop.error);
    return false;
}

typedef struct {
    size_t first, end;
} Run;

static bool take_run(void *context, void *item, GError **error) {
    const ParallelRuns *runs = context;
    const Run *run = item;
    return runs->run(runs->context, run->first, run->end, error);
}

bool parallel_runs(const ParallelRuns *runs, GError **error) {
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func(g_free);
    for (Run run = {runs->first, runs->first}; run.first < runs->end; run.first = run.end) {
        for (uint64_t bytes = 0; run.end < MIN(runs->end, run.first + runs->longest_run) && bytes < RUN_BYTES;
             run.end++)
            bytes += runs->size_of ? runs->size_of(runs->context, run.end) : 0;
        g_ptr_array_add(all, g_memdup2(&run, sizeof run));
    }
    return parallel_each(all, 0, take_run, (void *)runs, error);
}
