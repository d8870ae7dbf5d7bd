#include "mount/warm.h"

#include "base/clock.h"
#include "base/limits.h"
#include "mount/helper.h"

#include <string.h>

// A reader that has been quiet this long has stopped.
#define QUIET_TIME (100 * MILLISECOND)
// A few files are not a trend.
#define FREE_MISSES 16
#define ENTRIES_PER_MISS 256
#define BYTES_PER_MISS (2 * MIB)
#define BYTES_PER_BYTE_READ 16
// Only the start of each file, until the reader is seen to read long ones through.
#define HEAD_SIZE (64 * KIB)
#define WHOLE_SIZE (16 * MIB)
#define PUSH_STEP (256 * KIB)
#define MOST_JOBS 6

// A regular file's tag.
enum {
    FILE_FRESH,    // the kernel has not heard of it
    FILE_WITHHELD, // the kernel must ask before it is opened
    FILE_PUSHING,  // the same, and `push_lock` is held for it
    FILE_EXPOSED,
    FILE_FILLED, // exposed or about to be, and its start has been read or pushed
};

// A directory's tag.
enum {
    DIRECTORY_QUEUED = 1 << 0,
    DIRECTORY_LISTED = 1 << 1,
    DIRECTORY_NAMED = 1 << 2,
    DIRECTORY_FILLED = 1 << 3
};

typedef struct {
    Node *node;
    uint64_t size;
} Withheld;

// One directory on its way. The listing's requests fill in the arrays while the helper has its task.
struct WarmJob {
    Node *directory;
    char *path;
    bool first_pass;
    GArray *withheld;
    GString *exposed; // names of files that were not read yet
};

struct Warmer {
    Mount *mount;
    GThread *thread;
    GMutex push_lock;
    atomic_bool busy;

    GMutex lock; // guards the rest
    GCond changed;
    bool stopping;
    GQueue wanted; // held directories
    GQueue sent;   // a job, or NULL, for each task that the helper has
    int64_t last_miss, entry_credit, byte_credit;
    unsigned name_misses, file_misses, long_reads;
};

static bool wants_bytes(const Warmer *warmer) {
    return warmer->file_misses > FREE_MISSES / 2;
}

static uint64_t push_limit(Warmer *warmer) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&warmer->lock);
    return warmer->long_reads >= 2 ? WHOLE_SIZE : HEAD_SIZE;
}

static bool is_quiet(const Warmer *warmer) {
    return warmer->stopping || clock_now() - warmer->last_miss > QUIET_TIME;
}

// Waits until the reader has earned it, or has stopped.
static bool spend(Warmer *warmer, int64_t *credit, uint64_t amount) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&warmer->lock);
    while (*credit <= 0 && !is_quiet(warmer)) {
        warmer->busy = false;
        g_cond_wait_until(&warmer->changed, &warmer->lock,
                          (warmer->last_miss + QUIET_TIME) / MICROSECOND + 1);
    }
    warmer->busy = true;
    *credit -= (int64_t)amount;
    return !is_quiet(warmer);
}

// Pushes one step of a file unless it has been exposed meanwhile.
static bool push(Warmer *warmer, Node *file, uint64_t offset, size_t length, Pace pace) {
    Mount *mount = warmer->mount;
    g_autofree char *bytes = g_malloc(length);
    if (tree_read(mount->tree, file, bytes, length, offset, pace, NULL) != (ssize_t)length) return false;
    if (pace == PACE_WAIT) g_mutex_lock(&warmer->push_lock);
    uint8_t expected = FILE_WITHHELD;
    bool pushed = atomic_compare_exchange_strong(tree_node_tag(file), &expected, FILE_PUSHING);
    if (pushed) {
        struct fuse_bufvec data = FUSE_BUFVEC_INIT(length);
        data.buf[0].mem = bytes;
        fuse_ino_t id = mount_node_id(mount, file);
        pushed = !fuse_lowlevel_notify_store(mount->session, id, (off_t)offset, &data, FUSE_BUF_NO_SPLICE);
        // A rename copies a file up without opening it, and the copy can then be edited directly.
        if (!tree_is_fixed(mount->tree, file)) fuse_lowlevel_notify_inval_inode(mount->session, id, 0, 0);
        mount->counters.bytes_warmed += length;
        *tree_node_tag(file) = FILE_WITHHELD;
    }
    if (pace == PACE_WAIT) g_mutex_unlock(&warmer->push_lock);
    return pushed;
}

static void change_tag(Node *node, uint8_t from, uint8_t to) {
    atomic_compare_exchange_strong(tree_node_tag(node), &from, to);
}

static void push_withheld(Warmer *warmer, const WarmJob *job) {
    for (guint i = 0; i < job->withheld->len; i++) {
        const Withheld *file = &g_array_index(job->withheld, Withheld, i);
        uint64_t size = MIN(file->size, push_limit(warmer)), done = 0;
        for (size_t step; done < size && *tree_node_tag(file->node) == FILE_WITHHELD; done += step) {
            step = MIN(size - done, PUSH_STEP);
            if (!spend(warmer, &warmer->byte_credit, step) ||
                !push(warmer, file->node, done, step, PACE_WAIT))
                break;
        }
        change_tag(file->node, FILE_WITHHELD, done ? FILE_FILLED : FILE_EXPOSED);
        tree_release(warmer->mount->tree, file->node);
    }
    g_array_set_size(job->withheld, 0);
}

static void job_free(Warmer *warmer, WarmJob *job) {
    tree_release(warmer->mount->tree, job->directory);
    g_free(job->path);
    g_array_unref(job->withheld);
    g_string_free(job->exposed, true);
    g_free(job);
}

static void send_task(Warmer *warmer, WarmJob *job, const Task *task) {
    g_mutex_lock(&warmer->lock);
    g_queue_push_tail(&warmer->sent, job);
    g_mutex_unlock(&warmer->lock);
    helper_send(warmer->mount->helper, CHANNEL_WARM, task); // a failure shows when it is awaited
}

static void send_listing(Warmer *warmer, WarmJob *job) {
    // A cached listing would be answered without us.
    if (*tree_node_tag(job->directory) & DIRECTORY_LISTED)
        fuse_lowlevel_notify_inval_inode(warmer->mount->session, mount_node_id(warmer->mount, job->directory),
                                         0, 0);
    send_task(
        warmer, job,
        &(Task){TASK_LIST, .number = job->first_pass ? HELPER_FIRST_PASS | 2 : 0, .directory = job->path});
}

static void read_ahead_exposed(Warmer *warmer, const WarmJob *job) {
    for (const char *start = job->exposed->str, *end = start + job->exposed->len, *next; start < end;
         start = next) {
        size_t count = 0;
        for (next = start; next < end && next - start < HELPER_NAMES_SIZE - LIMIT_NAME; count++)
            next += strlen(next) + 1;
        if (!spend(warmer, &warmer->byte_credit, count * HEAD_SIZE)) return;
        send_task(warmer, NULL,
                  &(Task){TASK_READ_AHEAD, 0, HEAD_SIZE, job->path, start, (size_t)(next - start)});
    }
}

static void finish_task(Warmer *warmer) {
    helper_await(warmer->mount->helper, CHANNEL_WARM);
    g_mutex_lock(&warmer->lock);
    WarmJob *job = g_queue_pop_head(&warmer->sent);
    g_mutex_unlock(&warmer->lock);
    if (job && job->first_pass) {
        read_ahead_exposed(warmer, job);
        push_withheld(warmer, job);
        job->first_pass = false;
        send_listing(warmer, job); // also refreshes the attributes that reads have outdated
    } else if (job) {
        job_free(warmer, job);
    }
}

static void start_job(Warmer *warmer, Node *directory) {
    Tree *tree = warmer->mount->tree;
    size_t count = tree_child_count(tree, directory);
    g_autofree char *path = tree_path(tree, directory);
    g_mutex_lock(&warmer->lock);
    bool bytes = wants_bytes(warmer),
         affordable = (int64_t)count <= warmer->entry_credit + ENTRIES_PER_MISS && !is_quiet(warmer);
    uint8_t goal = bytes ? DIRECTORY_FILLED | DIRECTORY_NAMED : DIRECTORY_NAMED;
    uint8_t before = atomic_fetch_and(tree_node_tag(directory), (uint8_t)~DIRECTORY_QUEUED);
    bool wanted = affordable && path && strlen(path) <= LIMIT_PATH && (before & goal) != goal &&
                  (bytes || !(before & DIRECTORY_LISTED));
    if (wanted) warmer->entry_credit -= (int64_t)count;
    g_mutex_unlock(&warmer->lock);
    if (!wanted) {
        tree_release(tree, directory);
        return;
    }
    *tree_node_tag(directory) |= goal;
    WarmJob *job = g_new(WarmJob, 1);
    *job = (WarmJob){directory, g_steal_pointer(&path), bytes, g_array_new(false, false, sizeof(Withheld)),
                     g_string_new("")};
    send_listing(warmer, job);
}

static bool can_start(const Warmer *warmer) {
    return warmer->wanted.length && (warmer->entry_credit > 0 || is_quiet(warmer)) &&
           warmer->sent.length < MOST_JOBS;
}

static void *run(void *context) {
    Warmer *warmer = context;
    g_mutex_lock(&warmer->lock);
    while (!warmer->stopping || warmer->wanted.length || warmer->sent.length) {
        Node *directory = can_start(warmer) ? g_queue_pop_head(&warmer->wanted) : NULL;
        warmer->busy = directory || warmer->sent.length;
        if (warmer->busy) {
            g_mutex_unlock(&warmer->lock);
            if (directory)
                start_job(warmer, directory);
            else
                finish_task(warmer);
            g_mutex_lock(&warmer->lock);
        } else if (warmer->wanted.length) {
            g_cond_wait_until(&warmer->changed, &warmer->lock,
                              (warmer->last_miss + QUIET_TIME) / MICROSECOND + 1);
        } else {
            g_cond_wait(&warmer->changed, &warmer->lock);
        }
    }
    g_mutex_unlock(&warmer->lock);
    return NULL;
}

Warmer *warm_new(Mount *mount) {
    Warmer *warmer = g_new0(Warmer, 1);
    warmer->mount = mount;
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
    g_free(warmer);
}

bool warm_is_busy(const Warmer *warmer) {
    return warmer->busy;
}

static bool claim(const Warmer *warmer, Node *directory) {
    uint8_t goal = wants_bytes(warmer) ? DIRECTORY_FILLED : DIRECTORY_NAMED, tag = *tree_node_tag(directory);
    return !warmer->stopping && !(tag & (goal | DIRECTORY_QUEUED)) &&
           !(atomic_fetch_or(tree_node_tag(directory), DIRECTORY_QUEUED) & DIRECTORY_QUEUED);
}

// Takes over a hold on the directory. Its ancestors go last: listing them finds its neighbours.
static void want(Warmer *warmer, Node *directory) {
    Tree *tree = warmer->mount->tree;
    for (bool first = true; directory; first = false) {
        Node *parent = tree_hold_parent(tree, directory);
        g_mutex_lock(&warmer->lock);
        bool claimed = claim(warmer, directory);
        if (claimed) (first ? g_queue_push_head : g_queue_push_tail)(&warmer->wanted, directory);
        if (claimed && !warmer->thread) warmer->thread = g_thread_new("warm", run, warmer);
        if (claimed) g_cond_signal(&warmer->changed);
        g_mutex_unlock(&warmer->lock);
        if (!claimed) tree_release(tree, directory);
        if (!claimed && parent) tree_release(tree, g_steal_pointer(&parent));
        directory = parent;
    }
}

// Returns whether the reader has missed often enough to be worth getting ahead of.
static bool count_miss(Warmer *warmer, unsigned *misses, int64_t entries, uint64_t bytes) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&warmer->lock);
    if (is_quiet(warmer)) {
        warmer->name_misses = warmer->file_misses = warmer->long_reads = 0;
        warmer->entry_credit = warmer->byte_credit = 0;
    }
    warmer->last_miss = clock_now();
    if (misses) ++*misses;
    // A reader of files misses on a name or two before each, and should not be mistaken for one of names.
    if (warmer->file_misses <= FREE_MISSES && (warmer->name_misses <= 4 * FREE_MISSES || wants_bytes(warmer)))
        return false;
    if (warmer->entry_credit <= 0 || (bytes && warmer->byte_credit <= 0)) g_cond_signal(&warmer->changed);
    warmer->entry_credit += entries;
    warmer->byte_credit += (int64_t)bytes;
    return true;
}

static bool is_demand(const Warmer *warmer, fuse_req_t fuse) {
    const Helper *helper = warmer->mount->helper;
    return !helper_made(helper, CHANNEL_WARM, fuse) && !helper_made(helper, CHANNEL_REPLAY, fuse);
}

void warm_saw_lookup(Warmer *warmer, fuse_req_t fuse, Node *parent, const TreeEntry *entry) {
    if (S_ISDIR(entry->status.st_mode) || !entry->cacheable || !is_demand(warmer, fuse) ||
        !count_miss(warmer, &warmer->name_misses, ENTRIES_PER_MISS, 0))
        return;
    tree_hold(warmer->mount->tree, parent);
    want(warmer, parent);
}

void warm_saw_read(Warmer *warmer, fuse_req_t fuse, Node *file, uint64_t offset, size_t size) {
    Tree *tree = warmer->mount->tree;
    if (offset == 0) change_tag(file, FILE_EXPOSED, FILE_FILLED);
    // Reading here and there in a file says nothing about the files beside it.
    if (*tree_node_tag(file) != FILE_FILLED || !is_demand(warmer, fuse) || !tree_is_fixed(tree, file)) return;
    if (offset && size > HEAD_SIZE)
        count_miss(warmer, &warmer->long_reads, 0, size * BYTES_PER_BYTE_READ);
    else if (!offset && count_miss(warmer, &warmer->file_misses, ENTRIES_PER_MISS, BYTES_PER_MISS))
        want(warmer, tree_hold_parent(tree, file));
}

void warm_expose(Warmer *warmer, const TreeEntry *entry) {
    if (!entry->node || !S_ISREG(entry->status.st_mode)) return;
    _Atomic uint8_t *tag = tree_node_tag(entry->node);
    if (*tag == FILE_WITHHELD) {
        // The reader got here first. This saves it the next request.
        count_miss(warmer, &warmer->file_misses, ENTRIES_PER_MISS, BYTES_PER_MISS);
        if ((uint64_t)entry->status.st_size <= HEAD_SIZE &&
            push(warmer, entry->node, 0, (size_t)entry->status.st_size, PACE_QUICK))
            change_tag(entry->node, FILE_WITHHELD, FILE_FILLED);
    }
    for (uint8_t seen; (seen = *tag) < FILE_EXPOSED;) {
        if (seen != FILE_PUSHING) {
            change_tag(entry->node, seen, FILE_EXPOSED);
            continue;
        }
        // A push waits for no request, so this ends soon.
        g_mutex_lock(&warmer->push_lock);
        change_tag(entry->node, FILE_WITHHELD, FILE_EXPOSED);
        g_mutex_unlock(&warmer->push_lock);
    }
}

uint64_t warm_begin_listing(Warmer *warmer, fuse_req_t fuse, Node *directory, uint64_t offset,
                            WarmListing *listing) {
    *listing = (WarmListing){.warmer = warmer};
    if (offset == 0) *tree_node_tag(directory) |= DIRECTORY_LISTED;
    if (!helper_made(warmer->mount->helper, CHANNEL_WARM, fuse)) return offset;
    listing->offset_flag = offset & HELPER_FIRST_PASS;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&warmer->lock);
    for (const GList *link = warmer->sent.head; link && !listing->job; link = link->next) {
        WarmJob *job = link->data;
        if (job && job->directory == directory && job->first_pass && listing->offset_flag) listing->job = job;
    }
    listing->discovers = true;
    return offset & ~HELPER_FIRST_PASS;
}

static void discover(Warmer *warmer, Node *directory) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&warmer->lock);
    if (is_quiet(warmer) || !claim(warmer, directory)) return;
    tree_hold_listed(directory);
    g_queue_push_tail(&warmer->wanted, directory);
}

// The job may have been given up, if the helper was killed in the middle of its request.
static bool add_to_job(const WarmListing *listing, const char *name, const TreeEntry *entry) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&listing->warmer->lock);
    if (!g_queue_find(&listing->warmer->sent, listing->job)) return false;
    uint8_t tag = FILE_FRESH;
    if (atomic_compare_exchange_strong(tree_node_tag(entry->node), &tag, FILE_WITHHELD)) {
        tree_hold_listed(entry->node);
        g_array_append_vals(listing->job->withheld, &(Withheld){entry->node, (uint64_t)entry->status.st_size},
                            1);
        return true;
    }
    if (tag == FILE_EXPOSED) g_string_append_len(listing->job->exposed, name, (gssize)strlen(name) + 1);
    return false;
}

bool warm_withholds(WarmListing *listing, const char *name, const TreeEntry *entry) {
    if (S_ISDIR(entry->status.st_mode) && listing->discovers) discover(listing->warmer, entry->node);
    if (!S_ISREG(entry->status.st_mode)) return false;
    if (listing->job && entry->status.st_size && tree_listed_is_fixed(entry->node) &&
        add_to_job(listing, name, entry))
        return true;
    change_tag(entry->node, FILE_FRESH, FILE_EXPOSED);
    return *tree_node_tag(entry->node) < FILE_EXPOSED;
}
