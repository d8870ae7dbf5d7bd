#include "mount/notifier.h"

#include "base/clock.h"
#include "base/io.h"
#include "mount/helper.h"
#include "mount/table.h"

#include <linux/fuse.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>

// A notice that takes this long is waiting for a request, and the others go past it.
#define STALL_TIME (10 * MILLISECOND)
#define MOST_THREADS 64

typedef struct {
    uint64_t number;
    NoticeKind kind;
    fuse_ino_t parent, node;
    char name[];
} Queued;

// What one thread has taken on.
typedef struct {
    const Queued *current;
    GQueue behind; // notices that would wait for the same lock
    int64_t began;
} Lane;

struct Notifier {
    Mount *mount;
    char thread_name[TABLE_THREAD_NAME_SIZE];
    GMutex lock; // guards the rest
    GCond queued, progressed;
    GQueue queue;
    GSList *threads, *lanes;
    Lane *leading;   // the one lane that is not stalled, if any
    unsigned idle;   // threads without a lane
    unsigned timing; // those of them that will wake if the leading lane stalls
    uint64_t sent;
    _Atomic uint64_t done; // with all before it
    bool running, has_own_table;
};

Notifier *notifier_new(Mount *mount) {
    Notifier *notifier = g_new0(Notifier, 1);
    notifier->mount = mount;
    return notifier;
}

static void invalidate(struct fuse_session *session, const Queued *notice) {
    off_t from = notice->kind == NOTICE_CONTENT ? 0 : -1;
    if (notice->kind != NOTICE_NAME &&
        fuse_lowlevel_notify_inval_inode(session, notice->node, from, 0) != -ENOENT)
        return;
    // A node that the kernel does not know may be in a reply that it has yet to take in. This waits for that.
    if (notice->parent)
        fuse_lowlevel_notify_inval_entry(session, notice->parent, notice->name, strlen(notice->name));
    if (notice->kind != NOTICE_NAME) fuse_lowlevel_notify_inval_inode(session, notice->node, from, 0);
}

// If the daemon is killed while this thread waits in the kernel for a request's answer, the thread cannot
// die, and would keep every descriptor open. With a table of its own it keeps only one. The others close,
// which fails the requests that were read, and tells the helper to fail the rest.
static void leave_shared_descriptors(int kept) {
    if (unshare(CLONE_FILES)) return;
    close_range(STDIN_FILENO, (unsigned)kept - 1, 0);
    close_range((unsigned)kept + 1, ~0U, 0);
}

static uint64_t last_taken(Notifier *notifier) {
    const Queued *next = g_queue_peek_head(&notifier->queue);
    return next ? next->number - 1 : notifier->sent;
}

static void note_progress(Notifier *notifier) {
    uint64_t done = last_taken(notifier);
    for (const GSList *link = notifier->lanes; link; link = link->next)
        done = MIN(done, ((Lane *)link->data)->current->number - 1);
    notifier->done = done;
    tree_notice_done(notifier->mount->tree, done);
    g_cond_broadcast(&notifier->progressed);
}

static Lane *lane_with_same_lock(const Notifier *notifier, const Queued *notice) {
    for (const GSList *link = notifier->lanes; link; link = link->next) {
        const Queued *other = ((Lane *)link->data)->current;
        if (other->kind == notice->kind && other->parent == notice->parent && other->node == notice->node)
            return link->data;
    }
    return NULL;
}

static void *run(void *context);

// Sees to it that another thread takes over the queue, should this one stall.
static void call_relief(Notifier *notifier) {
    if (!notifier->idle && g_slist_length(notifier->threads) < MOST_THREADS) {
        notifier->idle++;
        notifier->threads =
            g_slist_prepend(notifier->threads, g_thread_new(notifier->thread_name, run, notifier));
    }
    if (notifier->queue.length && !notifier->timing) g_cond_signal(&notifier->queued);
}

static void lead(Notifier *notifier, Queued *notice) {
    Lane lane = {.began = clock_now()};
    notifier->leading = &lane;
    notifier->lanes = g_slist_prepend(notifier->lanes, &lane);
    notifier->idle--;
    call_relief(notifier);
    for (; (lane.current = notice); notice = g_queue_pop_head(&lane.behind)) {
        if (notifier->leading != &lane) note_progress(notifier);
        g_mutex_unlock(&notifier->lock);
        invalidate(notifier->mount->session, notice);
        g_mutex_lock(&notifier->lock);
        g_free(notice);
    }
    notifier->idle++;
    notifier->lanes = g_slist_remove(notifier->lanes, &lane);
    if (notifier->leading == &lane) notifier->leading = NULL;
}

static void *run(void *context) {
    Notifier *notifier = context;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&notifier->lock);
    if (!notifier->has_own_table) { // the threads that it starts share that
        leave_shared_descriptors(fuse_session_fd(notifier->mount->session));
        notifier->has_own_table = true;
        g_cond_broadcast(&notifier->progressed);
    }
    while (notifier->running) {
        if (!notifier->queue.length) {
            g_cond_wait(&notifier->queued, &notifier->lock);
        } else if (notifier->leading && clock_now() < notifier->leading->began + STALL_TIME) {
            notifier->timing++;
            g_cond_wait_until(&notifier->queued, &notifier->lock,
                              (notifier->leading->began + STALL_TIME) / MICROSECOND + 1);
            notifier->timing--;
        } else {
            notifier->leading = NULL;
            Queued *notice = g_queue_pop_head(&notifier->queue);
            Lane *stalled = lane_with_same_lock(notifier, notice);
            if (stalled)
                g_queue_push_tail(&stalled->behind, notice);
            else
                lead(notifier, notice);
            note_progress(notifier);
        }
    }
    return NULL;
}

void notifier_start(Notifier *notifier) {
    table_name_last_thread(notifier->thread_name, notifier->mount->options->mountpoint);
    g_mutex_lock(&notifier->lock);
    notifier->running = true;
    call_relief(notifier);
    while (!notifier->has_own_table) g_cond_wait(&notifier->progressed, &notifier->lock);
    g_mutex_unlock(&notifier->lock);

    int first = fuse_session_fd(notifier->mount->session);
    g_auto(Fd) clone = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (clone < 0 || ioctl(clone, FUSE_DEV_IOC_CLONE, &first)) return;
    helper_guard(notifier->mount->helper, first);
    dup3(clone, first, O_CLOEXEC);
}

void notifier_stop(Notifier *notifier) {
    g_mutex_lock(&notifier->lock);
    notifier->running = false;
    g_cond_broadcast(&notifier->queued);
    g_cond_broadcast(&notifier->progressed);
    g_mutex_unlock(&notifier->lock);
    for (const GSList *link = notifier->threads; link; link = link->next) g_thread_join(link->data);
}

void notifier_free(Notifier *notifier) {
    g_queue_clear_full(&notifier->queue, g_free);
    g_slist_free(notifier->threads);
    g_free(notifier);
}

uint64_t notifier_send(Notifier *notifier, const Notice *notice) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&notifier->lock);
    if (!notifier->running) return 0;
    const char *name = notice->name ? notice->name : "";
    Queued *queued = g_malloc(sizeof *queued + strlen(name) + 1);
    *queued = (Queued){++notifier->sent, notice->kind, mount_node_id(notifier->mount, notice->parent),
                       mount_node_id(notifier->mount, notice->node)};
    stpcpy(queued->name, name);
    g_queue_push_tail(&notifier->queue, queued);
    if (!notifier->leading || !notifier->timing) g_cond_signal(&notifier->queued);
    return notifier->sent;
}

uint64_t notifier_last(Notifier *notifier) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&notifier->lock);
    return notifier->sent;
}

bool notifier_wait(Notifier *notifier, uint64_t number, int64_t patience) {
    if (notifier->done >= number || !patience) return notifier->done >= number;
    int64_t deadline = (clock_now() + patience) / MICROSECOND;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&notifier->lock);
    while (notifier->running && notifier->done < number)
        if (!g_cond_wait_until(&notifier->progressed, &notifier->lock, deadline)) break;
    return notifier->done >= number;
}

static bool is_behind_in(Notifier *notifier, uint64_t number, fuse_ino_t directory) {
    for (const GSList *link = notifier->lanes; link; link = link->next) {
        const Queued *notice = ((Lane *)link->data)->current;
        if (notice->number <= number &&
            (link->data == notifier->leading || notice->parent == directory || notice->node == directory))
            return true;
    }
    return last_taken(notifier) < number;
}

void notifier_wait_in(Notifier *notifier, uint64_t number, const Node *directory) {
    int64_t deadline = (clock_now() + NOTICE_PATIENCE) / MICROSECOND;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&notifier->lock);
    while (notifier->running && is_behind_in(notifier, number, mount_node_id(notifier->mount, directory)))
        if (!g_cond_wait_until(&notifier->progressed, &notifier->lock, deadline)) break;
}
