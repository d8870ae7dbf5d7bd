#include "tree/internal.h"

#include "base/draft.h"
#include "base/limits.h"

// A copy this small is done where the request arrived, if it need not wait for the disk.
#define QUICK_COPY (128 * KIB)

static bool enter_parent(Tree *tree, const Node *node, Branch **branch, LooseDir *entered, GError **error) {
    const Slot *slot = node_slot(node);
    *branch = loose_branch(tree, slot ? slot->dir->node : tree->root, error);
    if (!*branch && slot && !node_slot(node)) { // a direct edit has just taken the directory away
        g_clear_error(error);
        *branch = loose_branch(tree, tree->root, error);
    }
    return *branch && (loose_enter(tree, *branch, true, entered) || fail_errno(error, "cannot copy up"));
}

// `fd` is -1 for anything but a regular file.
static bool show_copy(Tree *tree, Node *node, Branch *branch, int fd, GError **error) {
    Slot *slot = node_slot(node);
    g_autofree char *name = g_strdup(slot_name(slot));
    slot_record(tree, branch, name, node->mode, 0);
    slot_accept(tree, slot);
    if (!node_bind(tree, node, slot, fd, fd < 0 ? ACCESS_PATH : ACCESS_WRITE))
        return fail_errno(error, "cannot copy up");
    disk_file_renamed(tree, node);
    node_note_links(tree, node);
    return true;
}

// Writes through a descriptor that was opened without a name never reach the directory's watchers.
static int reopen_by_name(Draft *draft, int dir_fd, const char *name) {
    g_auto(Fd) named = openat(dir_fd, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat ours, found;
    bool same = !fstat(named, &found) && !fstat(draft->fd, &ours) && io_same_version(&ours, &found);
    return g_steal_fd(same ? &named : &draft->fd);
}

// Someone has just put a file of that name into the loose directory, and it is the one to show.
static void yield_to_direct_edit(Tree *tree, const Node *node, Branch *branch) {
    g_autofree char *name = g_strdup(slot_name(node_slot(node)));
    branch_refresh(tree, branch, name, HINT_WRITING);
    dir_settle(tree, branch->dir);
}

static bool publish(Tree *tree, Node *node, Draft *draft, GError **error) {
    watch_take_queued(tree);
    if (node_slot(node)) {
        g_auto(LooseDir) entered = {0};
        Branch *branch;
        if (!enter_parent(tree, node, &branch, &entered, error)) return false;
        if (node_slot(node) && draft_link(draft, entered.lease.fd, slot_name(node_slot(node))))
            return show_copy(tree, node, branch,
                             reopen_by_name(draft, entered.lease.fd, slot_name(node_slot(node))), error);
        if (node_slot(node) && errno != EEXIST) return fail_errno(error, "cannot copy up");
        loose_leave(&entered);
        if (node_slot(node)) yield_to_direct_edit(tree, node, branch);
        if (node_slot(node)) return fail_code(error, ESTALE);
    }
    // A file that is open but has lost its name gets a copy without one.
    node_bind_file(tree, node, tree->loose, g_steal_fd(&draft->fd), ACCESS_WRITE);
    node->file->pin = fd_pool_lease(node->file->pool, &node->file->pooled);
    return true;
}

static bool start_draft(Tree *tree, const Node *node, mode_t mode, Draft *draft, GError **error) {
    g_auto(LooseDir) entered = {0};
    Branch *branch;
    if (!enter_parent(tree, node, &branch, &entered, error)) return false;
    bool opened = draft_open(draft, entered.lease.fd, MARKER_DRAFT, mode & 07777);
    entered.keep_times = draft->temporary_name;
    // What ext4 says of a directory that was removed a moment ago. The copy gets its place when it is done.
    if (!opened && errno == EPERM)
        opened = draft_open(draft, tree->loose->root_fd, MARKER_DRAFT, mode & 07777);
    return opened || fail_errno(error, "cannot copy up");
}

static bool copy_file(Tree *tree, Node *node, const struct stat *shown, uint64_t length, bool durable,
                      Pace pace, GError **error) {
    g_auto(Content) content = {0};
    g_auto(Draft) draft = DRAFT_INIT;
    length = MIN(length, (uint64_t)shown->st_size);
    bool batched = length && !durable && unsynced_is_open(tree->unsynced, pace);
    if (pace == PACE_QUICK && length && (!batched || length > QUICK_COPY || node->file))
        return fail_code(error, EWOULDBLOCK);
    if (!content_take(tree, node, &content, error)) return false;

    if (pace == PACE_QUICK) {
        g_autofree char *bytes = g_malloc(length);
        if (length && content_read(&content, bytes, length, 0, pace, error) < 0) return false;
        if (!start_draft(tree, node, shown->st_mode, &draft, error)) return false;
        if (!io_write_at(draft.fd, bytes, length, 0)) return fail_errno(error, "cannot copy up");
    } else {
        if (!start_draft(tree, node, shown->st_mode, &draft, error)) return false;
        g_mutex_unlock(&tree->lock);
        bool copied = content_copy(&content, draft.fd,
                                   length == (uint64_t)shown->st_size && length ? COPY_ALL : length, error);
        g_mutex_lock(&tree->lock);
        if (!copied) return false;
    }
    futimens(draft.fd, (struct timespec[]){shown->st_atim, shown->st_mtim});

    batched = batched && unsynced_admit(tree->unsynced, node, draft.fd);
    if (length && !batched) {
        if (pace == PACE_QUICK) return fail_code(error, EWOULDBLOCK);
        g_mutex_unlock(&tree->lock);
        bool synced = !fsync(draft.fd) || fail_errno(error, "cannot copy up");
        g_mutex_lock(&tree->lock);
        if (!synced) return false;
    }
    if (!publish(tree, node, &draft, error)) return false;
    node->file->copy_unsynced = batched;
    return true;
}

static bool copy_special(Tree *tree, Node *node, const struct stat *shown, GError **error) {
    // The mount is nodev, but in the loose directory a bundle's device would be a live one.
    if (S_ISCHR(node->mode) || S_ISBLK(node->mode)) return fail_code(error, EPERM);
    g_auto(Content) content = {0};
    g_auto(LooseDir) entered = {0};
    g_autofree char *target = NULL;
    Branch *branch;
    if (!content_take(tree, node, &content, error) ||
        (S_ISLNK(node->mode) && !(target = content_read_link(&content, error))) ||
        !enter_parent(tree, node, &branch, &entered, error))
        return false;
    if (!node_slot(node)) return fail_code(error, ESTALE);
    const char *name = slot_name(node_slot(node));
    if (target ? symlinkat(target, entered.lease.fd, name)
               : mknodat(entered.lease.fd, name, shown->st_mode, shown->st_rdev))
        return fail_errno(error, "cannot copy up");
    utimensat(entered.lease.fd, name, (struct timespec[]){shown->st_atim, shown->st_mtim},
              AT_SYMLINK_NOFOLLOW);
    return show_copy(tree, node, branch, -1, error);
}

bool copy_up(Tree *tree, Node *node, uint64_t length, bool durable, Pace pace, GError **error) {
    if (!tree->loose) return fail_code(error, EROFS);
    if (!node->layer) return fail_code(error, EACCES);
    if (!node_is_loose(node)) watch_take_queued(tree);
    while (node->copying) {
        if (pace == PACE_QUICK) return fail_code(error, EWOULDBLOCK);
        g_cond_wait(&tree->copied, &tree->lock);
    }
    if (node_is_loose(node)) {
        if (!durable || !node->file->copy_unsynced) return true;
        return pace == PACE_QUICK ? fail_code(error, EWOULDBLOCK) : unsynced_settle_file(tree, node, error);
    }
    if (S_ISDIR(node->mode))
        return loose_branch(tree, node, error) && (node_is_loose(node) || fail_code(error, ESTALE));
    TreeEntry shown;
    node_describe(tree, node, &shown);
    if (!S_ISREG(node->mode)) return copy_special(tree, node, &shown.status, error);
    node->copying = true;
    bool copied = copy_file(tree, node, &shown.status, length, durable, pace, error);
    node->copying = false;
    g_cond_broadcast(&tree->copied);
    return copied;
}

// Holds the nodes first: the directory may change whenever the lock is dropped.
static bool hold_children(Tree *tree, const Dir *dir, GPtrArray *children, GError **error) {
    for (guint i = 0; i < dir->ordered->len; i++) {
        Slot *slot = dir->ordered->pdata[i];
        if (!slot->shown.layer) continue;
        Node *child = node_of_slot(tree, slot);
        if (!child) return fail_errno(error, "%s", slot_name(slot));
        g_ptr_array_add(children, child);
        slot_reserve_ino(tree, slot);
    }
    return true;
}

static bool has_lower_branch(const Dir *dir) {
    return dir->branches->len && !((Branch *)dir->branches->pdata[dir->branches->len - 1])->layer->loose;
}

bool copy_up_all(Tree *tree, Node *directory, Pace pace, GError **error) {
    const Dir *dir = dir_get(tree, directory, error);
    if (!dir) return false;
    if (!has_lower_branch(dir)) return true;
    if (pace == PACE_QUICK) return fail_code(error, EWOULDBLOCK);
    g_autoptr(GPtrArray) children = g_ptr_array_new();
    bool ok = loose_branch(tree, directory, error) && hold_children(tree, dir, children, error);
    for (guint i = 0; i < children->len; i++) {
        Node *child = children->pdata[i];
        if (ok && node_slot(child))
            ok = S_ISDIR(child->mode) ? copy_up_all(tree, child, pace, error)
                                      : copy_up(tree, child, COPY_ALL, false, pace, error);
        node_release(tree, child);
    }
    return ok;
}
