#include "mount/notifier.h"

#include "base/clock.h"
#include "base/io.h"
#include "mount/helper.h"

#include <linux/fuse.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>

typedef struct {
    NoticeKind kind;
    fuse_ino_t parent, node;
    char name[];
} Queued;

struct Notifier {
    Mount *mount;
    GThread *thread;
    GMutex lock; // guards the rest
    GCond queued, progressed;
    GQueue queue;
    uint64_t sent;
    _Atomic uint64_t done;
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

static void *run(void *context) {
    Notifier *notifier = context;
    struct fuse_session *session = notifier->mount->session;
    leave_shared_descriptors(fuse_session_fd(session));
    g_mutex_lock(&notifier->lock);
    notifier->has_own_table = true;
    g_cond_broadcast(&notifier->progressed);
    while (notifier->running) {
        g_autofree Queued *notice = g_queue_pop_head(&notifier->queue);
        if (!notice) {
            g_cond_wait(&notifier->queued, &notifier->lock);
            continue;
        }
        g_mutex_unlock(&notifier->lock);
        invalidate(session, notice);
        g_mutex_lock(&notifier->lock);
        tree_notice_done(notifier->mount->tree, ++notifier->done);
        g_cond_broadcast(&notifier->progressed);
    }
    g_mutex_unlock(&notifier->lock);
    return NULL;
}

void notifier_start(Notifier *notifier) {
    g_mutex_lock(&notifier->lock);
    notifier->running = true;
    notifier->thread = g_thread_new("notify", run, notifier);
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
    g_cond_signal(&notifier->queued);
    g_cond_broadcast(&notifier->progressed);
    g_mutex_unlock(&notifier->lock);
    g_thread_join(notifier->thread);
}

void notifier_free(Notifier *notifier) {
    g_queue_clear_full(&notifier->queue, g_free);
    g_free(notifier);
}

uint64_t notifier_send(Notifier *notifier, const Notice *notice) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&notifier->lock);
    if (!notifier->running) return 0;
    const char *name = notice->name ? notice->name : "";
    Queued *queued = g_malloc(sizeof *queued + strlen(name) + 1);
    *queued = (Queued){notice->kind, mount_node_id(notifier->mount, notice->parent),
                       mount_node_id(notifier->mount, notice->node)};
    stpcpy(queued->name, name);
    g_queue_push_tail(&notifier->queue, queued);
    g_cond_signal(&notifier->queued);
    return ++notifier->sent;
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
