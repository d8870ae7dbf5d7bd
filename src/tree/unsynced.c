// Syncing each copy before it gets its name costs a disk flush a file. In a burst, copies get their
// names first and are synced together. Until then each carries an attribute that names its batch, and a
// durable marker says that the batch is open. If the machine stops, the next mount sets those copies
// aside and the bundles' files show again. No write that was fsynced through the mount is among them.
#include "tree/internal.h"

#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#define ATTRIBUTE "user.bundlefs.unsynced"
#define BATCH_PREFIX MARKER_PRIVATE "unsynced."
#define ASIDE_PREFIX MARKER_PRIVATE "aside."
#define BURST_COPIES 8
#define BURST_GAP (50 * MILLISECOND)
#define BATCH_TIME (500 * MILLISECOND)

// The tree's lock guards this, but for `closing_lock`, which is taken first.
struct Unsynced {
    Tree *tree;
    GMutex closing_lock;
    GCond changed;
    GThread *thread;
    bool stopping, opening, unsupported;
    unsigned streak, unsettled; // copies in quick succession; batches that are open or closing
    int64_t last_copy, opened_at;
    char *batch; // the marker of the open batch
    GPtrArray *nodes;
};

static char *batch_prefix_of_this_boot(void) {
    return g_strdup_printf(BATCH_PREFIX "%016" PRIx64 ".", io_boot_id());
}

static bool is_in_batch(int root_fd, const char *path, const char *batch) {
    char value[128] = "";
    g_autofree char *reachable = g_strconcat(fd_path(root_fd).text, "/", path, NULL);
    return lgetxattr(reachable, ATTRIBUTE, value, sizeof value - 1) > 0 && !strcmp(value, batch);
}

// Each step is one name and follows no link, so nothing that is planted there can lead elsewhere.
static bool move_under(int root_fd, const char *folder, const char *path) {
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    g_auto(Fd) from = io_open_beneath(root_fd, ""), to = io_open_beneath(root_fd, "");
    for (char **name = names;; folder = *name++) {
        g_auto(Fd) above_from = -1, above_to = to;
        mkdirat(above_to, folder, 0700);
        if ((to = io_open_beneath(above_to, folder)) < 0) return false;
        if (!name[1]) return !renameat(from, *name, to, *name);
        above_from = from;
        if ((from = io_open_beneath(above_from, *name)) < 0) return false;
    }
}

// Not deleted, because someone may have edited the file in the loose directory itself.
static bool set_aside(const Layer *loose, const char *batch, GError **error) {
    g_autoptr(GPtrArray) entries = folder_list(loose->root_fd, loose_is_not_private, NULL, error);
    g_autofree char *aside = g_strconcat(ASIDE_PREFIX, batch + strlen(BATCH_PREFIX), NULL);
    for (guint i = 0; entries && i < entries->len; i++) {
        const FolderEntry *entry = entries->pdata[i];
        if (!S_ISREG(entry->type) || !is_in_batch(loose->root_fd, entry->path, batch)) continue;
        if (!move_under(loose->root_fd, aside, entry->path))
            return fail_errno(error, "cannot move %s into %s", entry->path, aside);
        log_warning("the machine stopped before the copy of %s was on disk; it is now in %s/%s", entry->path,
                    loose->location, aside);
    }
    return entries;
}

static bool end_batch(const Layer *loose, const char *batch) {
    return !syncfs(loose->root_fd) && (!unlinkat(loose->root_fd, batch, 0) || errno == ENOENT) &&
           !fsync(loose->root_fd);
}

static void collect_batch(void *batches, const char *name, mode_t type G_GNUC_UNUSED) {
    if (g_str_has_prefix(name, BATCH_PREFIX)) g_ptr_array_add(batches, g_strdup(name));
}

static bool recover(const Layer *loose, GError **error) {
    g_autoptr(GPtrArray) batches = g_ptr_array_new_with_free_func(g_free);
    if (!io_list(loose->root_fd, collect_batch, batches)) return fail_errno(error, "cannot list");
    for (guint i = 0; i < batches->len; i++) {
        // If only the daemon died, the kernel still has every byte.
        g_autofree char *this_boot = batch_prefix_of_this_boot();
        if (!g_str_has_prefix(batches->pdata[i], this_boot) && !set_aside(loose, batches->pdata[i], error))
            return false;
        if (!end_batch(loose, batches->pdata[i])) return fail_errno(error, "cannot sync");
    }
    return true;
}

Unsynced *unsynced_new(Tree *tree, GError **error) {
    if (!recover(tree->loose, error)) return fail_within_null(error, "%s: ", tree->loose->location);
    Unsynced *unsynced = g_new0(Unsynced, 1);
    unsynced->tree = tree;
    unsynced->nodes = g_ptr_array_new();
    return unsynced;
}

static void unmark(Tree *tree, Node *node) {
    if (!node_is_loose(node) || !node->file->copy_unsynced) return;
    g_auto(FdLease) lease = disk_file_lease(tree, node, ACCESS_PATH);
    node->file->copy_unsynced = false;
    if (lease.fd < 0) return;
    disk_file_begin_change(tree, node, lease.fd);
    removexattr(fd_path(lease.fd).text, ATTRIBUTE);
    disk_file_end_hidden_change(tree, node, lease.fd);
}

// Called without the lock.
static bool close_batch(Unsynced *unsynced, GError **error) {
    Tree *tree = unsynced->tree;
    g_autoptr(GMutexLocker) closing = g_mutex_locker_new(&unsynced->closing_lock);
    g_mutex_lock(&tree->lock);
    g_autofree char *batch = g_steal_pointer(&unsynced->batch);
    g_autoptr(GPtrArray) nodes = unsynced->nodes;
    unsynced->nodes = g_ptr_array_new();
    g_mutex_unlock(&tree->lock);
    if (!batch) return true;
    bool synced =
        end_batch(tree->loose, batch) || fail_errno(error, "%s: cannot sync", tree->loose->location);
    for (guint i = 0; i < nodes->len; i++) {
        TREE_LOCKED(tree);
        if (synced) unmark(tree, nodes->pdata[i]);
        node_release(tree, nodes->pdata[i]);
    }
    TREE_LOCKED(tree);
    unsynced->unsettled--;
    return synced;
}

static void *close_batches(void *context) {
    Unsynced *unsynced = context;
    GMutex *lock = &unsynced->tree->lock;
    g_mutex_lock(lock);
    while (!unsynced->stopping || unsynced->batch) {
        int64_t due = unsynced->opened_at + BATCH_TIME;
        if (!unsynced->batch) {
            g_cond_wait(&unsynced->changed, lock);
        } else if (!unsynced->stopping && clock_now() < due) {
            g_cond_wait_until(&unsynced->changed, lock, due / MICROSECOND);
        } else {
            g_autoptr(GError) error = NULL;
            g_mutex_unlock(lock);
            if (!close_batch(unsynced, &error)) log_error("%s", error->message);
            g_mutex_lock(lock);
        }
    }
    g_mutex_unlock(lock);
    return NULL;
}

static void open_batch(Unsynced *unsynced) {
    Tree *tree = unsynced->tree;
    g_autofree char *prefix = batch_prefix_of_this_boot();
    g_autofree char *batch = g_strdup_printf("%s%08x%08x", prefix, g_random_int(), g_random_int());
    unsynced->opening = true;
    g_mutex_unlock(&tree->lock);
    bool opened = loose_create_empty(tree->loose->root_fd, batch) && !fsync(tree->loose->root_fd);
    g_mutex_lock(&tree->lock);
    unsynced->opening = false;
    if (!opened) return;
    unsynced->batch = g_steal_pointer(&batch);
    unsynced->opened_at = clock_now();
    unsynced->unsettled++;
    if (!unsynced->thread) unsynced->thread = g_thread_new("sync", close_batches, unsynced);
    g_cond_signal(&unsynced->changed);
}

bool unsynced_is_open(Unsynced *unsynced, Pace pace) {
    if (unsynced->unsupported) return false;
    int64_t now = clock_now();
    if (now - unsynced->last_copy > BURST_GAP) unsynced->streak = 0;
    unsynced->last_copy = now;
    if (pace == PACE_WAIT && ++unsynced->streak > BURST_COPIES && !unsynced->batch && !unsynced->opening)
        open_batch(unsynced);
    return unsynced->batch;
}

bool unsynced_admit(Unsynced *unsynced, Node *node, int fd) {
    if (!unsynced->batch) return false;
    if (fsetxattr(fd, ATTRIBUTE, unsynced->batch, strlen(unsynced->batch), 0)) {
        unsynced->unsupported = errno == ENOTSUP;
        return false;
    }
    node->holds++;
    g_ptr_array_add(unsynced->nodes, node);
    return true;
}

static bool sync_unlocked(Tree *tree, int fd, GError **error) {
    g_mutex_unlock(&tree->lock);
    bool synced = !fsync(fd) || fail_errno(error, "cannot sync");
    g_mutex_lock(&tree->lock);
    return synced;
}

bool unsynced_settle_file(Tree *tree, Node *node, GError **error) {
    g_auto(Content) content = {0};
    if (!content_take(tree, node, &content, error) || !sync_unlocked(tree, content.lease.fd, error))
        return false;
    // Without write permission the mark cannot be taken off, and the whole batch has to end.
    disk_file_begin_change(tree, node, content.lease.fd);
    bool unmarked = !fremovexattr(content.lease.fd, ATTRIBUTE) || errno == ENODATA;
    disk_file_end_hidden_change(tree, node, content.lease.fd);
    if (!(unmarked ? sync_unlocked(tree, content.lease.fd, error)
                   : unsynced_settle_all(tree->unsynced, PACE_WAIT, error)))
        return false;
    node->file->copy_unsynced = false;
    return true;
}

bool unsynced_settle_all(Unsynced *unsynced, Pace pace, GError **error) {
    if (!unsynced->unsettled) return true;
    if (pace == PACE_QUICK) return fail_code(error, EWOULDBLOCK);
    g_mutex_unlock(&unsynced->tree->lock);
    bool synced = close_batch(unsynced, error);
    g_mutex_lock(&unsynced->tree->lock);
    return synced;
}

void unsynced_free(Unsynced *unsynced) {
    g_mutex_lock(&unsynced->tree->lock);
    unsynced->stopping = true;
    g_cond_signal(&unsynced->changed);
    g_mutex_unlock(&unsynced->tree->lock);
    if (unsynced->thread) g_thread_join(unsynced->thread);
    g_ptr_array_unref(unsynced->nodes);
    g_free(unsynced);
}
