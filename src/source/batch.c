#include "source/batch.h"

#include "base/clock.h"
#include "net/url.h"
#include "source/download.h"

// Half of the connections to a server, so that a reader's own request never waits for one.
#define MOST_WORKERS 12
// On most links this much arrives in less time than another round trip takes.
#define MERGED_GAP TRANSFER_BLOCK
#define SHORTEST_JOB MIB
#define CANCEL_CHECK_TIME (50 * MILLISECOND)

typedef struct {
    Source *source;
    Range range;
    guint need; // the first span that it serves
} Job;

struct Batch {
    Store *store;
    GArray *jobs;
    uint64_t size;
    Progress *progress;
    GThread *workers[MOST_WORKERS];
    atomic_uint next;
    atomic_bool cancelled;
    GMutex lock; // guards the rest
    GCond ended;
    unsigned running;
    GError *failure;
};

static int compare_place(const void *a, const void *b) {
    const Job *x = a, *y = b;
    if (x->source != y->source) return x->source < y->source ? -1 : 1;
    return (x->range.start > y->range.start) - (x->range.start < y->range.start);
}

static int compare_need(const void *a, const void *b) {
    const Job *x = a, *y = b;
    return x->need != y->need ? (x->need < y->need ? -1 : 1) : compare_place(a, b);
}

static void job_clear(void *job) {
    source_unref(((Job *)job)->source);
}

static void add_missing(Batch *batch, const Job *wanted) {
    const RemoteFile *file = download_file(wanted->source);
    for (Range run = wanted->range; transfer_find_missing(file, &run);
         run = (Range){run.end, wanted->range.end}) {
        g_array_append_vals(batch->jobs, &(Job){source_ref(wanted->source), run, wanted->need}, 1);
        batch->size += run.end - run.start;
    }
}

// So that a small batch uses every connection too.
static void split_long_jobs(Batch *batch) {
    uint64_t longest = MAX(batch->size / MOST_WORKERS / TRANSFER_BLOCK * TRANSFER_BLOCK, SHORTEST_JOB);
    for (guint i = 0; i < batch->jobs->len; i++) {
        Job *job = &g_array_index(batch->jobs, Job, i);
        if (job->range.end - job->range.start < 2 * longest) continue;
        Job rest = {source_ref(job->source), {job->range.start + longest, job->range.end}, job->need};
        job->range.end = rest.range.start;
        g_array_append_val(batch->jobs, rest);
    }
}

Batch *batch_new(Store *store, const GArray *spans) {
    Batch *batch = g_new0(Batch, 1);
    batch->store = store;
    batch->jobs = g_array_new(false, false, sizeof(Job));
    g_array_set_clear_func(batch->jobs, job_clear);
    g_autoptr(GArray) wanted = g_array_sized_new(false, false, sizeof(Job), spans->len);
    for (guint i = 0; i < spans->len; i++) {
        const Span *span = &g_array_index(spans, Span, i);
        Range range =
            transfer_align(download_file(span->source), (Range){span->offset, span->offset + span->length});
        g_array_append_vals(wanted, &(Job){span->source, range, i}, 1);
    }
    g_array_sort(wanted, compare_place);
    for (guint i = 0; i < wanted->len;) {
        Job merged = g_array_index(wanted, Job, i);
        for (; i < wanted->len; i++) {
            const Job *next = &g_array_index(wanted, Job, i);
            if (next->source != merged.source || next->range.start > merged.range.end + MERGED_GAP) break;
            merged.range.end = MAX(merged.range.end, next->range.end);
            merged.need = MIN(merged.need, next->need);
        }
        add_missing(batch, &merged);
    }
    split_long_jobs(batch);
    g_array_sort(batch->jobs, compare_need);
    return batch;
}

uint64_t batch_size(const Batch *batch) {
    return batch->size;
}

static void *work(void *context) {
    Batch *batch = context;
    g_autoptr(GError) cause = NULL;
    http_watch(http_flag_is_set, &batch->cancelled);
    for (guint next; !cause && !batch->cancelled && (next = batch->next++) < batch->jobs->len;) {
        const Job *job = &g_array_index(batch->jobs, Job, next);
        const RemoteFile *file = download_file(job->source);
        if (transfer_range(file, job->range, batch->progress, &cause)) continue;
        g_autofree char *url = url_public(file->url);
        g_prefix_error(&cause, "%s: ", url);
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&batch->lock);
    if (cause && !atomic_exchange(&batch->cancelled, true)) batch->failure = g_steal_pointer(&cause);
    batch->running--;
    g_cond_signal(&batch->ended);
    return NULL;
}

bool batch_start(Batch *batch, Progress *progress, GError **error) {
    uint64_t cost = 0;
    for (guint i = 0; i < batch->jobs->len; i++) cost += pages_cost(g_array_index(batch->jobs, Job, i).range);
    if (cost && !disk_cache_check_room(batch->store->disk, cost, error)) return false;
    batch->progress = progress;
    unsigned count = batch->running = MIN(batch->jobs->len, MOST_WORKERS);
    for (unsigned i = 0; i < count; i++) batch->workers[i] = g_thread_new("download", work, batch);
    return true;
}

bool batch_wait(Batch *batch, int64_t patience) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&batch->lock);
    for (int64_t deadline = (clock_now() + patience) / MICROSECOND;
         batch->running && g_cond_wait_until(&batch->ended, &batch->lock, deadline);)
        continue;
    return !batch->running;
}

bool batch_finish(Batch *batch, GError **error) {
    for (unsigned i = 0; i < MOST_WORKERS; i++) g_clear_pointer(&batch->workers[i], g_thread_join);
    if (!batch->failure) return !batch->cancelled || fail_code(error, EINTR);
    g_propagate_error(error, g_steal_pointer(&batch->failure));
    return false;
}

void batch_free(Batch *batch) {
    batch->cancelled = true;
    batch_finish(batch, NULL);
    g_array_unref(batch->jobs);
    g_free(batch);
}

bool batch_run(Store *store, const GArray *spans, const char *subject, GError **error) {
    g_autoptr(Batch) batch = batch_new(store, spans);
    g_autoptr(Progress) progress = progress_new(store->progress, "downloading", subject, batch->size);
    if (!batch_start(batch, progress, error)) return fail_within(error, "%s: ", subject);
    while (!batch_wait(batch, CANCEL_CHECK_TIME))
        if (!http_pause(store->http, 0, NULL)) batch->cancelled = true;
    return batch_finish(batch, error);
}
