#include "tree/internal.h"

#include "base/clock.h"
#include "base/log.h"

#include <sys/inotify.h>
#include <sys/ioctl.h>

#define WATCHED_EVENTS                                                                                       \
    (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB |          \
     IN_EXCL_UNLINK)
// Small enough that requests are answered between the batches of a burst.
#define BATCH_SIZE 8192

static void set_unwatched(Tree *tree, Branch *branch, bool unwatched) {
    unsigned step = (unsigned)(unwatched - branch->unwatched);
    branch->unwatched = unwatched;
    branch->dir->unwatched += step;
    tree->unwatched += step;
}

// What was cached while the directory could be watched, or had no branch on disk, must be asked for again.
static void withdraw_answers(Tree *tree, Dir *dir) {
    for (guint i = 0; i < dir->ordered->len; i++) notice_slot(tree, dir->ordered->pdata[i], NULL);
    if (node_slot(dir->node) && node_slot(dir->node)->dir) notice_slot(tree, node_slot(dir->node), NULL);
    notice_node(tree, NOTICE_CONTENT, dir->node);
}

void watch_start(Tree *tree, Branch *branch, int fd) {
    if (!tree->options.listener || branch->unwatched) return;
    bool remote = io_is_remote(fd);
    int watch = remote ? -1 : inotify_add_watch(tree->inotify, fd_path(fd).text, WATCHED_EVENTS);
    if (watch == branch->watch) return;
    watch_stop(tree, branch);
    if (watch < 0) {
        if (!tree->unwatched)
            log_warning("%s: cannot watch for changes (%s); checking on each use instead, which is slower",
                        branch->layer->location,
                        remote ? "network or FUSE filesystem" : "inotify limit reached");
        set_unwatched(tree, branch, true);
        if (!branch->dir->loading) withdraw_answers(tree, branch->dir);
        return;
    }
    branch->watch = watch;
    branch->next_on_watch = g_hash_table_lookup(tree->watches, GINT_TO_POINTER(watch));
    g_hash_table_insert(tree->watches, GINT_TO_POINTER(watch), branch);
}

void watch_stop(Tree *tree, Branch *branch) {
    set_unwatched(tree, branch, false);
    if (!branch->watch) return;
    Branch *first = g_hash_table_lookup(tree->watches, GINT_TO_POINTER(branch->watch)), **place = &first;
    while (*place != branch) place = &(*place)->next_on_watch;
    *place = branch->next_on_watch;
    if (first) {
        g_hash_table_insert(tree->watches, GINT_TO_POINTER(branch->watch), first);
    } else {
        g_hash_table_remove(tree->watches, GINT_TO_POINTER(branch->watch));
        if (!tree->closing) inotify_rm_watch(tree->inotify, branch->watch);
    }
    branch->watch = 0;
}

static void rescan(Tree *tree, Dir *dir) {
    dir->node->holds++;
    for (guint i = 0; i < dir->branches->len; i++)
        if (branch_is_on_disk(dir->branches->pdata[i]))
            branch_list(tree, dir->branches->pdata[i], HINT_RESCAN);
    dir_restack(tree, dir);
    for (guint i = 0; i < dir->ordered->len; i++) {
        const Node *child = ((Slot *)dir->ordered->pdata[i])->node;
        if (child && child->dir) rescan(tree, child->dir);
    }
    node_release(tree, dir->node);
}

void watch_rescan(Tree *tree) {
    slot_mark(tree->root_slot, HINT_RESCAN);
    slot_settle(tree, tree->root_slot);
    if (tree->root->dir) rescan(tree, tree->root->dir);
}

static unsigned hints_of(uint32_t mask) {
    return (mask & (IN_CREATE | IN_MODIFY) ? HINT_WRITING : 0) |
           (mask & (IN_CLOSE_WRITE | IN_MOVED_TO) ? HINT_FINISHED : 0) |
           (mask & IN_ATTRIB || (mask & IN_MODIFY && mask & IN_ISDIR) ? HINT_ATTRIBUTES : 0);
}

static void apply(Tree *tree, Branch *branch, const struct inotify_event *event) {
    Dir *dir = branch->dir;
    Node *node = dir->node;
    node->holds++;
    if (event->len) {
        branch_refresh(tree, branch, event->name, hints_of(event->mask));
        dir_settle(tree, dir);
        dir_tidy(dir);
    } else if (event->mask & (IN_IGNORED | IN_UNMOUNT)) {
        branch->gone = true;
        dir_restack(tree, dir);
    } else if (branch->prefix) { // other directories hear of themselves through their parents
        notice_node(tree, NOTICE_ATTRIBUTES, node);
    }
    node_release(tree, node);
}

static void dispatch(Tree *tree, const struct inotify_event *event) {
    if (event->mask & IN_Q_OVERFLOW) {
        log_debug("the inotify queue overflowed; scanning again");
        roots_check(tree, 0, NULL);
        watch_rescan(tree);
        file_watch_request_all(tree);
        return;
    }
    if (!event->len) file_watch_apply(tree, event->wd, hints_of(event->mask), event->mask & IN_IGNORED);
    if (event->mask & IN_ISDIR && event->len && roots_check(tree, event->wd, event->name)) watch_rescan(tree);
    g_autoptr(GPtrArray) branches = g_ptr_array_new_with_free_func((GDestroyNotify)branch_unref);
    for (Branch *branch = g_hash_table_lookup(tree->watches, GINT_TO_POINTER(event->wd)); branch;
         branch = branch->next_on_watch)
        g_ptr_array_add(branches, g_rc_box_acquire(branch));
    for (guint i = 0; i < branches->len; i++)
        if (((Branch *)branches->pdata[i])->dir) apply(tree, branches->pdata[i], event);
}

// Returns whether there were any.
static bool take_events(Tree *tree) {
    _Alignas(struct inotify_event) char batch[BATCH_SIZE];
    int64_t started = clock_read(CLOCK_REALTIME_COARSE);
    ssize_t size = read(tree->inotify, batch, sizeof batch);
    if (size <= 0) tree->in_step_at = started;
    for (const char *next = batch; next < batch + size;) {
        const struct inotify_event *event = (const struct inotify_event *)next;
        dispatch(tree, event);
        next += sizeof *event + event->len;
    }
    return size > 0;
}

void watch_take_queued(Tree *tree) {
    int queued = 0;
    tree->ended_watches = 0;
    ioctl(tree->inotify, FIONREAD, &queued);
    for (int batches = (queued > 0) + queued / (BATCH_SIZE / 2); batches && take_events(tree);) batches--;
}

// Of two times, where 0 is never.
static int64_t earlier(int64_t a, int64_t b) {
    return a && b ? MIN(a, b) : a + b;
}

int64_t tree_poll(Tree *tree) {
    TREE_LOCKED(tree);
    bool more = take_events(tree);
    int64_t now = clock_now();
    if (tree->recent_due && now >= tree->recent_due) {
        g_autoptr(GPtrArray) retired = disk_file_retire_idle(tree, now);
        watch_take_queued(tree);
        for (guint i = 0; i < retired->len; i++) node_release(tree, retired->pdata[i]);
    }
    if (!more) file_watch_inspect(tree, now);
    events_flush(tree, now);
    return more ? now : earlier(earlier(tree->recent_due, tree->pending_due), file_watch_due(tree));
}

void tree_find_directories(Tree *tree) {
    TREE_LOCKED(tree);
    if (!roots_check(tree, 0, NULL)) return;
    watch_rescan(tree);
    events_flush(tree, INT64_MAX);
}

void tree_catch_up(Tree *tree) {
    tree_find_directories(tree);
    TREE_LOCKED(tree);
    watch_take_queued(tree);
    file_watch_inspect(tree, INT64_MAX);
    events_flush(tree, INT64_MAX);
}

int tree_watch_fd(const Tree *tree) {
    return tree->inotify;
}

unsigned tree_unwatched(Tree *tree) {
    TREE_LOCKED(tree);
    return tree->unwatched;
}
