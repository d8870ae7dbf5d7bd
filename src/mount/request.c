#include "mount/request.h"

#include "base/log.h"
#include "mount/caller.h"
#include "mount/preload.h"
#include "mount/push.h"
#include "mount/warm.h"

// Long, because invalidation is exact.
#define CACHE_SECONDS (365 * 86400.0)
// Each may hold a reply of up to 1 MiB.
#define MOST_READERS 8
#define MOST_EDITORS 8
// These mostly sleep. One in the queue could be neither interrupted nor timed out.
#define MOST_DOWNLOADERS 512

static void reply_error(const Request *request, const GError *error) {
    if (error_code(error) == EIO) {
        request->mount->counters.errors++;
        log_error("%s", error->message);
    }
    fuse_reply_err(request->fuse, error_code(error));
}

// A download whose bytes do not decode is got again, which takes a worker that may wait for it.
static bool needs_more_time(const Request *request, const GError *error) {
    return error_code(error) == EWOULDBLOCK || (error_code(error) == EIO && !request->edits);
}

static void request_free(Request *request) {
    g_free((char *)request->name);
    g_free((char *)request->other_name);
    g_free((char *)request->file.target);
    g_free((void *)request->data);
    g_free(request);
}

static void run_on_disk(void *item, void *context G_GNUC_UNUSED) {
    Request *request = item;
    g_autoptr(GError) error = NULL;
    if (!request->handle(request, PACE_DISK, &error) && needs_more_time(request, error)) {
        g_thread_pool_push(request->mount->downloaders, request, NULL);
        return;
    }
    if (error) reply_error(request, error);
    request_free(request);
}

// Hundreds of reads may wait for a server, so they wait without a buffer for their reply.
static bool fetch_range(const Request *request, GError **error) {
    TreeEntry file;
    g_autoptr(GArray) spans = source_spans_new();
    tree_stat(request->mount->tree, request->node, &file);
    preload_locate(request->mount->tree, &file, request->offset, request->size, spans);
    return source_get_spans(spans, error);
}

static bool return_to_readers(Request *request) {
    Mount *mount = request->mount;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mount->readers_lock);
    if (mount->readers) g_thread_pool_push(mount->readers, request, NULL);
    return mount->readers;
}

static void run_to_end(void *item, void *context G_GNUC_UNUSED) {
    Request *request = item;
    g_autoptr(GError) error = NULL;
    Caller caller = caller_of(request->fuse);
    http_watch(caller_is_dying, &caller);
    bool fetching = request->unfetched;
    request->unfetched = false;
    bool ok = !fetching || fetch_range(request, &error),
         passed_on = ok && fetching && return_to_readers(request);
    if (!passed_on && !(ok && request->handle(request, PACE_WAIT, &error))) reply_error(request, error);
    http_watch(NULL, NULL);
    if (!passed_on) request_free(request);
}

void request_start_workers(Mount *mount) {
    mount->readers = g_thread_pool_new(run_on_disk, NULL, (int)CLAMP(g_get_num_processors(), 4, MOST_READERS),
                                       false, NULL);
    mount->editors = g_thread_pool_new(run_to_end, NULL, MOST_EDITORS, false, NULL);
    mount->downloaders = g_thread_pool_new(run_to_end, NULL, MOST_DOWNLOADERS, false, NULL);
}

void request_stop_workers(Mount *mount) {
    g_mutex_lock(&mount->readers_lock);
    GThreadPool *readers = g_steal_pointer(&mount->readers);
    g_mutex_unlock(&mount->readers_lock);
    g_thread_pool_free(readers, false, true);
    g_thread_pool_free(mount->editors, false, true);
    g_thread_pool_free(mount->downloaders, false, true);
}

static GThreadPool *workers_for(const Request *request) {
    const Mount *mount = request->mount;
    if (!request->edits) return mount->readers;
    g_autoptr(Layer) layer = tree_origin(mount->tree, request->node, &(uint64_t){0});
    return layer && layer->bundle && layer->bundle->data->remote ? mount->downloaders : mount->editors;
}

void request_run(Request *request) {
    g_autoptr(GError) error = NULL;
    if (request->handle(request, PACE_QUICK, &error)) return;
    if (!needs_more_time(request, error)) {
        reply_error(request, error);
        return;
    }
    // What it points at lies in the buffer that the next request is read into.
    Request *copy = g_memdup2(request, sizeof *request);
    copy->name = g_strdup(request->name);
    copy->other_name = g_strdup(request->other_name);
    copy->file.target = g_strdup(request->file.target);
    copy->data = g_memdup2(request->data, request->size);
    g_thread_pool_push(workers_for(request), copy, NULL);
}

struct fuse_entry_param request_entry_param(const Mount *mount, const TreeEntry *entry) {
    double seconds = entry->cacheable ? CACHE_SECONDS : 0;
    return (struct fuse_entry_param){.ino = entry->node ? mount_node_id(mount, entry->node) : 0,
                                     .attr = entry->status,
                                     .attr_timeout = seconds,
                                     .entry_timeout = seconds};
}

void request_reply_entry(fuse_req_t fuse, const TreeEntry *entry, const struct fuse_file_info *open) {
    Mount *mount = fuse_req_userdata(fuse);
    struct fuse_entry_param param = request_entry_param(mount, entry);
    if (warm_withholds_entry(mount->warmer, entry)) param.attr_timeout = 0;
    if ((open ? fuse_reply_create(fuse, &param, open) : fuse_reply_entry(fuse, &param)) && entry->node)
        tree_forget(mount->tree, entry->node, 1);
}

void request_reply_attributes(fuse_req_t fuse, const TreeEntry *entry) {
    if (S_ISREG(entry->status.st_mode)) push_expose(entry->node);
    fuse_reply_attr(fuse, &entry->status, entry->cacheable ? CACHE_SECONDS : 0);
}
