#include "mount/warm_thread.h"

#include "base/clock.h"
#include "mount/helper.h"
#include "mount/push.h"

#include <string.h>

// Tasks that the helper has at once, so that it works while we push.
#define MOST_TASKS 32
#define AFTER_DOTS 2

static bool has_lapsed(const Warmer *warmer) {
    return warmer->stopping || demand_has_lapsed(&warmer->demand);
}

static void wait_for_demand(Warmer *warmer) {
    warmer->busy = false;
    g_cond_wait_until(&warmer->changed, &warmer->lock, demand_end(&warmer->demand) / MICROSECOND + 1);
    warmer->busy = true;
}

// Waits until the program has earned its likely share of `size` bytes. Returns 0 if it stops instead.
static uint64_t earn(Warmer *warmer, uint64_t size) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&warmer->lock);
    while (warmer->demand.byte_credit <= 0 && !has_lapsed(warmer)) wait_for_demand(warmer);
    if (has_lapsed(warmer)) return 0;
    uint64_t share = demand_share(&warmer->demand, size);
    warmer->demand.byte_credit -= (int64_t)share;
    return share;
}

static void push_withheld(Warmer *warmer, Withheld file) {
    uint64_t length = push_state(file.node) == FILE_WITHHELD ? earn(warmer, file.size) : 0;
    if (!length || !push_file(warmer->mount, file.node, length, PACE_GUESS))
        if (file.size <= SMALL_FILE) push_change_state(file.node, FILE_WITHHELD, FILE_EXPOSED);
    tree_release(warmer->mount->tree, file.node);
}

static void send_task(Warmer *warmer, WarmJob *job, const Task *task) {
    g_mutex_lock(&warmer->lock);
    g_queue_push_tail(&warmer->sent, job);
    g_mutex_unlock(&warmer->lock);
    helper_send(warmer->mount->helper, CHANNEL_WARM, task); // a failure shows when it is awaited
}

static void send_listing(Warmer *warmer, WarmJob *job, uint64_t from) {
    send_task(warmer, job,
              &(Task){TASK_LIST, .number = from, .count = from ? job->count : 0, .directory = job->path});
}

static void read_ahead_exposed(Warmer *warmer, const WarmJob *job) {
    for (const char *start = job->exposed->str, *end = start + job->exposed->len, *next; start < end;
         start = next) {
        for (next = start; next < end && next - start < HELPER_NAMES_SIZE - LIMIT_NAME;
             next += strlen(next) + 1)
            if (!earn(warmer, SMALL_FILE)) return;
        send_task(warmer, NULL,
                  &(Task){TASK_READ_AHEAD, .number = SMALL_FILE, .directory = job->path, .names = start,
                          .names_size = (size_t)(next - start)});
    }
}

static void finish_first_pass(Warmer *warmer, WarmJob *job) {
    read_ahead_exposed(warmer, job);
    for (guint i = 0; i < job->withheld->len; i++) {
        Withheld file = g_array_index(job->withheld, Withheld, i);
        if (file.size > SMALL_FILE)
            g_array_append_val(warmer->large, file);
        else
            push_withheld(warmer, file);
    }
    job->first_pass = false;
    send_listing(warmer, job, AFTER_DOTS); // also refreshes the attributes that reads have outdated
}

static void finish_task(Warmer *warmer) {
    helper_await(warmer->mount->helper, CHANNEL_WARM);
    g_mutex_lock(&warmer->lock);
    WarmJob *job = g_queue_pop_head(&warmer->sent);
    g_mutex_unlock(&warmer->lock);
    if (!job) return;
    if (job->first_pass && (job->withheld->len || job->exposed->len)) {
        finish_first_pass(warmer, job);
        return;
    }
    tree_release(warmer->mount->tree, job->directory);
    g_free(job->path);
    g_array_unref(job->withheld);
    g_string_free(job->exposed, true);
    g_free(job);
}

uint8_t warm_goal(const Warmer *warmer) {
    if (warmer->stopping) return 0;
    return demand_wants_files(&warmer->demand)      ? DIRECTORY_FILLED
           : demand_wants_listings(&warmer->demand) ? DIRECTORY_EXPLORED
                                                    : 0;
}

// The tree is locked, so the directory cannot be released before it is held.
void warm_discover(Warmer *warmer, const TreeEntry *entry, bool first) {
    if (entry->node && S_ISDIR(entry->status.st_mode) && warm_enqueue(warmer, entry->node, first))
        tree_hold_listed(entry->node);
}

typedef struct {
    Warmer *warmer;
    GPtrArray *seen;
} Explorer;

static bool explore_entry(void *context, const char *name G_GNUC_UNUSED, const TreeEntry *entry,
                          uint64_t next G_GNUC_UNUSED) {
    const Explorer *explorer = context;
    warm_discover(explorer->warmer, entry, true);
    if (entry->node) g_ptr_array_add(explorer->seen, entry->node);
    return true;
}

// Finds the subdirectories of one that the kernel has listed already.
static void explore(Warmer *warmer, Node *directory) {
    g_autoptr(GPtrArray) seen = g_ptr_array_new();
    tree_list(warmer->mount->tree, directory, AFTER_DOTS, explore_entry, &(Explorer){warmer, seen}, NULL);
    for (guint i = 0; i < seen->len; i++) tree_forget(warmer->mount->tree, seen->pdata[i], 1);
}

static void start_job(Warmer *warmer, Node *directory) {
    Mount *mount = warmer->mount;
    size_t count = tree_child_count(mount->tree, directory);
    g_autofree char *path = tree_path(mount->tree, directory);
    g_mutex_lock(&warmer->lock);
    uint8_t tag =
                atomic_fetch_and(tree_node_tag(directory), (uint8_t) ~(DIRECTORY_QUEUED | DIRECTORY_URGENT)),
            missing = warm_goal(warmer) & ~tag;
    // A directory far larger than the credit waits for more misses.
    bool wanted = missing && count && (int64_t)count / 4 <= warmer->demand.entry_credit + 64 && path &&
                  strlen(path) <= LIMIT_PATH;
    if (wanted) warmer->demand.entry_credit -= (int64_t)count;
    g_mutex_unlock(&warmer->lock);
    if (wanted) *tree_node_tag(directory) |= missing;
    bool is_cached = missing == DIRECTORY_EXPLORED && tag & DIRECTORY_LISTED;
    if (wanted && is_cached) explore(warmer, directory);
    if (!wanted || is_cached) {
        tree_release(mount->tree, directory);
        return;
    }
    // A cached listing would be answered without us.
    if (tag & DIRECTORY_LISTED)
        fuse_lowlevel_notify_inval_inode(mount->session, mount_node_id(mount, directory), 0, 0);
    WarmJob *job = g_new(WarmJob, 1);
    *job = (WarmJob){directory,
                     g_steal_pointer(&path),
                     count,
                     missing == DIRECTORY_FILLED,
                     g_array_new(false, false, sizeof(Withheld)),
                     g_string_new("")};
    send_listing(warmer, job, job->first_pass ? HELPER_FIRST_PASS | AFTER_DOTS : 0);
}

static void push_one_large(Warmer *warmer) {
    Withheld file = g_array_index(warmer->large, Withheld, warmer->large->len - 1);
    g_array_set_size(warmer->large, warmer->large->len - 1);
    push_withheld(warmer, file);
}

static void *run(void *context) {
    Warmer *warmer = context;
    g_mutex_lock(&warmer->lock);
    while (!warmer->stopping || warmer->wanted.length || warmer->sent.length || warmer->large->len) {
        bool can_start =
            warmer->sent.length < MOST_TASKS && (warmer->demand.entry_credit > 0 || has_lapsed(warmer));
        Node *directory = can_start ? g_queue_pop_head(&warmer->wanted) : NULL;
        bool awaits = warmer->sent.length;
        if (directory || awaits || warmer->large->len) {
            warmer->busy = true;
            g_mutex_unlock(&warmer->lock);
            if (directory)
                start_job(warmer, directory);
            else if (awaits)
                finish_task(warmer);
            else
                push_one_large(warmer);
            g_mutex_lock(&warmer->lock);
        } else if (warmer->wanted.length) {
            wait_for_demand(warmer);
        } else {
            warmer->busy = false;
            g_cond_wait(&warmer->changed, &warmer->lock);
        }
    }
    g_mutex_unlock(&warmer->lock);
    return NULL;
}

Warmer *warm_new(Mount *mount) {
    Warmer *warmer = g_new0(Warmer, 1);
    warmer->mount = mount;
    warmer->large = g_array_new(false, false, sizeof(Withheld));
    warmer->stopping = mount->options->no_warming;
    return warmer;
}

void warm_stop(Warmer *warmer) {
    g_mutex_lock(&warmer->lock);
    warmer->stopping = true;
    g_cond_signal(&warmer->changed);
    g_mutex_unlock(&warmer->lock);
    if (warmer->thread) g_thread_join(warmer->thread);
}

void warm_free(Warmer *warmer) {
    g_array_unref(warmer->large);
    g_free(warmer);
}

bool warm_is_busy(const Warmer *warmer) {
    return warmer->busy;
}

bool warm_enqueue(Warmer *warmer, Node *directory, bool first) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&warmer->lock);
    _Atomic uint8_t *tag = tree_node_tag(directory);
    if (!(warm_goal(warmer) & ~*tag)) return false;
    uint8_t place = first ? DIRECTORY_URGENT : DIRECTORY_QUEUED; // it may be at both ends, and is done once
    if (atomic_fetch_or(tag, place | DIRECTORY_QUEUED) & place) return false;
    (first ? g_queue_push_head : g_queue_push_tail)(&warmer->wanted, directory);
    if (!warmer->thread) warmer->thread = g_thread_new("warm", run, warmer);
    g_cond_signal(&warmer->changed);
    return true;
}
