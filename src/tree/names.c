// Changes to what a directory holds. Each is a series of steps on disk, ordered so that the tree after a
// crash at any of them is the one from before or the one from after: a marker goes in while the real
// file still beats it, and comes out only once a real file is there.
#include "tree/edit.h"

#include "base/limits.h"
#include "tree/internal.h"

#include <stdio.h>
#include <string.h>

// A name, with a hold on its node if it has one.
typedef struct {
    Tree *tree;
    Slot *slot;
    Node *node;
    Branch *branch; // the loose one of its directory
} Place;

static void place_clear(Place *place) {
    if (place->node) node_release(place->tree, g_steal_pointer(&place->node));
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Place, place_clear)

static bool place_find(Place *place, Tree *tree, Node *parent, const char *name, GError **error) {
    place_clear(place);
    place->tree = tree;
    if (!tree->loose) return fail_code(error, EROFS);
    if (strlen(name) > LIMIT_NAME) return fail_code(error, ENAMETOOLONG);
    if (marker_classify(name) != NAME_PLAIN)
        return fail(error, EINVAL, "names that start with .wh. are reserved");
    if (parent->dir) dir_tidy(parent->dir);
    return lookup_node(tree, parent, name, &place->slot, &place->node, error);
}

// Making the loose directory can take in edits from outside, so the name is looked up after it.
static bool place_open(Place *place, Tree *tree, Node *parent, const char *name, GError **error) {
    return place_find(place, tree, parent, name, error) && loose_branch(tree, parent, error) &&
           place_find(place, tree, parent, name, error) &&
           (place->branch = loose_branch(tree, parent, error));
}

static bool is_loose(const Version *version) {
    return version && version->branch->layer->loose;
}

// What would show if the loose directory had no real file of this name.
static const Version *shadowed(const Slot *slot) {
    Version *version = slot->top;
    while (is_loose(version) && version->type != TYPE_MARKER) version = version->below;
    return slot_visible(slot, version);
}

static bool hide_lower(const Place *place, GError **error) {
    const Version *lower = shadowed(place->slot);
    g_autofree char *marker = lower ? marker_for(version_name(place->slot, lower)) : NULL;
    return !marker || loose_put_marker(place->tree, place->branch, marker, false) ||
           fail_errno(error, "cannot mark as deleted");
}

static bool unlink_in(Tree *tree, Branch *branch, const char *name, mode_t type) {
    g_auto(LooseDir) entered = {0};
    if (!loose_enter(tree, branch, false, &entered)) return false;
    if (unlinkat(entered.lease.fd, name, S_ISDIR(type) ? AT_REMOVEDIR : 0) && errno != ENOENT) return false;
    g_autofree char *copy = g_strdup(name); // it may be the version's own
    slot_record(tree, branch, copy, 0, 0);
    return true;
}

// Failing leaves a marker under a real file, which changes nothing.
static void remove_markers(Tree *tree, Slot *slot) {
    for (const Version *version = slot->top, *below; version; version = below) {
        below = version->below;
        Branch *holder =
            version->type == TYPE_MARKER ? version->branch : slot_long_marker_over(slot, version);
        g_autofree char *marker =
            holder && holder->layer->loose ? marker_for(version_name(slot, version)) : NULL;
        if (marker) unlink_in(tree, holder, marker, S_IFREG);
    }
}

static bool has_lower_directory(const Slot *slot) {
    const Version *version = slot ? slot->top : NULL;
    while (is_loose(version)) version = version->below;
    return version && S_ISDIR(version->type);
}

static bool make_opaque(Tree *tree, Node *directory, GError **error) {
    Branch *branch = loose_branch(tree, directory, error);
    if (!branch) return false;
    if (!loose_put_marker(tree, branch, MARKER_OPAQUE, true))
        return fail_errno(error, "cannot mark the directory");
    dir_settle(tree, directory->dir);
    return true;
}

static void remove_if_reserved(void *fd, const char *name, mode_t type G_GNUC_UNUSED) {
    if (marker_classify(name) != NAME_PLAIN) unlinkat(*(int *)fd, name, 0);
}

// Empties the loose side of a directory that shows nothing, and whose lower layers are hidden from above.
static bool clear_markers(Tree *tree, Dir *dir, GError **error) {
    dir_restack(tree, dir);
    for (guint i = 0; i < dir->branches->len; i++) {
        g_auto(LooseDir) entered = {0};
        if (!loose_enter(tree, dir->branches->pdata[i], false, &entered) ||
            !io_list(entered.lease.fd, remove_if_reserved, &entered.lease.fd))
            return fail_errno(error, "cannot empty the directory");
    }
    return true;
}

static bool check_removable(const Place *place, bool directory, GError **error) {
    if (directory != S_ISDIR(place->node->mode)) return fail_code(error, directory ? ENOTDIR : EISDIR);
    const Dir *dir = directory ? dir_get(place->tree, place->node, error) : NULL;
    return !directory || (dir && (!dir->shown_count || fail_code(error, ENOTEMPTY)));
}

// Other spellings of the name may be cached too.
static void finish(Tree *tree, Slot *slot, const char *name) {
    events_note_own(tree, slot, CHANGE_IDENTITY);
    if (tree->options.ignore_case && slot->shown.layer) notice_slot(tree, slot, name);
    slot_accept(tree, slot);
    if (tree->options.ignore_case) notice_slot(tree, slot, name);
}

static int make_on_disk(Tree *tree, int dir_fd, const char *name, const TreeNewFile *file, int *fd) {
    if (file->link) {
        g_auto(FdLease) lease = disk_file_lease(tree, file->link, ACCESS_PATH);
        return lease.fd < 0 ? -1 : linkat(AT_FDCWD, fd_path(lease.fd).text, dir_fd, name, AT_SYMLINK_FOLLOW);
    }
    switch (file->mode & S_IFMT) {
    case S_IFREG:
        return (*fd = openat(dir_fd, name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, file->mode & 01777)) < 0
                   ? -1
                   : 0;
    case S_IFDIR: return mkdirat(dir_fd, name, file->mode & 01777);
    case S_IFLNK: return symlinkat(file->target, dir_fd, name);
    default: return mknodat(dir_fd, name, file->mode & (S_IFMT | 01777), file->device);
    }
}

// Set-id bits come only after the owner, so that there is never such a file of the daemon's own.
static bool give_to_creator(Tree *tree, int dir_fd, int fd, const TreeNewFile *file) {
    struct stat parent, status;
    if (tree->uid == 0 && (file->uid != tree->uid || file->gid != tree->gid) &&
        (fstat(dir_fd, &parent) ||
         fchownat(fd, "", file->uid, parent.st_mode & S_ISGID ? (gid_t)-1 : file->gid, AT_EMPTY_PATH)))
        return false;
    if (!(file->mode & (S_ISUID | S_ISGID)) || S_ISDIR(file->mode)) return true;
    // The name could have been swapped for a link to another's file since it was made.
    return !fstat(fd, &status) && (status.st_nlink != 1 || !chmod(fd_path(fd).text, file->mode & 07777));
}

static bool create_on_disk(Tree *tree, Branch *branch, const char *name, const TreeNewFile *file, int *fd,
                           GError **error) {
    g_auto(LooseDir) entered = {0};
    if (!loose_enter(tree, branch, false, &entered) || make_on_disk(tree, entered.lease.fd, name, file, fd))
        return fail_errno(error, "cannot create");
    if (file->link) return true;
    struct stat status;
    if (*fd < 0 && ((*fd = openat(entered.lease.fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)) < 0 ||
                    fstat(*fd, &status) || (status.st_mode & S_IFMT) != (file->mode & S_IFMT) ||
                    (!S_ISDIR(status.st_mode) && status.st_nlink != 1)))
        return fail_code(error, EEXIST);
    if (give_to_creator(tree, entered.lease.fd, *fd, file)) return true;
    error_set_from_errno(error, "cannot set the owner");
    unlinkat(entered.lease.fd, name, S_ISDIR(file->mode) ? AT_REMOVEDIR : 0);
    return false;
}

bool tree_create(Tree *tree, Node *parent, const char *name, const TreeNewFile *file, Pace pace,
                 TreeEntry *entry, GError **error) {
    TREE_LOCKED(tree);
    watch_take_queued(tree);
    g_auto(Place) place = {0};
    g_auto(Fd) fd = -1;
    if (file->link && !copy_up(tree, file->link, COPY_ALL, true, pace, error)) return false;
    if (!place_open(&place, tree, parent, name, error)) return false;
    if (place.node) return fail_code(error, EEXIST);
    if (!create_on_disk(tree, place.branch, name, file, &fd, error)) {
        branch_refresh(tree, place.branch, name, HINT_WRITING);
        dir_settle(tree, parent->dir);
        return false;
    }
    mode_t type = (file->link ? file->link->mode : file->mode) & S_IFMT;
    Slot *slot = slot_record(tree, place.branch, name, type, 0);
    if (slot->node) node_detach(tree, slot, false); // of a file that vanished a moment ago
    finish(tree, slot, name);
    Node *node = file->link ? file->link : node_new(tree, type, slot->shown.ino);
    if (file->link)
        node->holds++;
    else
        node_bind(tree, node, slot, g_steal_fd(&fd), S_ISREG(type) ? ACCESS_WRITE : ACCESS_PATH);
    node_attach(slot, node);
    disk_file_renamed(tree, node);
    node_note_links(tree, node);
    if (S_ISDIR(type)) dir_load(tree, node, false);
    if (!S_ISDIR(type) || !has_lower_directory(slot) || make_opaque(tree, node, NULL))
        remove_markers(tree, slot);
    slot_accept(tree, slot);
    dir_settle(tree, parent->dir);
    lookup_hand_out(tree, node, entry);
    return true;
}

static bool remove_loose_versions(const Place *place, GError **error) {
    for (const Version *top; is_loose(top = place->slot->top) && top->type != TYPE_MARKER;)
        if (!unlink_in(place->tree, top->branch, version_name(place->slot, top), top->type))
            return fail_errno(error, "cannot remove");
    return true;
}

// With --ignore-case the loose directory can hold one directory under two spellings, each with markers.
static bool prepare_removal(const Place *place, FdLease *keeps_it_open, GError **error) {
    if (place->node->file) *keeps_it_open = disk_file_lease(place->tree, place->node, ACCESS_PATH);
    if (!hide_lower(place, error)) return false;
    return !S_ISDIR(place->node->mode) || clear_markers(place->tree, place->node->dir, error);
}

static void drop_name(Place *place, FdLease *kept_open) {
    node_detach(place->tree, place->slot, false);
    fd_lease_end(kept_open);
    if (node_is_loose(place->node) && node_slot(place->node)) disk_file_renamed(place->tree, place->node);
}

bool tree_remove(Tree *tree, Node *parent, const char *name, bool directory, GError **error) {
    TREE_LOCKED(tree);
    watch_take_queued(tree);
    g_auto(Place) place = {0};
    if (!place_open(&place, tree, parent, name, error)) return false;
    if (!place.node) return fail_code(error, ENOENT);
    FdLease kept_open = FD_LEASE_NONE;
    bool removed = check_removable(&place, directory, error) && prepare_removal(&place, &kept_open, error) &&
                   remove_loose_versions(&place, error);
    if (removed) {
        drop_name(&place, &kept_open);
        finish(tree, place.slot, name);
    }
    fd_lease_end(&kept_open);
    dir_settle(tree, parent->dir);
    return removed;
}

static bool check_target(const Place *from, const Place *to, bool replace, GError **error) {
    if (!from->node) return fail_code(error, ENOENT);
    if (!to->node || to->node == from->node) return true;
    return replace ? check_removable(to, S_ISDIR(from->node->mode), error) : fail_code(error, EEXIST);
}

// The loose directory has no way to point at a bundle's file, so whatever moves is copied, and is on disk
// before the marker that hides the original.
static bool copy_source(Tree *tree, Node *node, Pace pace, GError **error) {
    if (!S_ISDIR(node->mode)) return copy_up(tree, node, COPY_ALL, true, pace, error);
    slot_reserve_ino(tree, node_slot(node));
    bool merged = has_lower_directory(node_slot(node));
    return copy_up_all(tree, node, pace, error) &&
           (!merged || unsynced_settle_all(tree->unsynced, pace, error));
}

static bool rename_on_disk(const Place *from, const char *name, Branch *to, const char *new_name,
                           bool replace) {
    g_auto(LooseDir) source = {0}, target = {0};
    if (!loose_enter(from->tree, from->branch, false, &source) ||
        !loose_enter(from->tree, to, false, &target))
        return false;
    if (!replace && !renameat2(source.lease.fd, name, target.lease.fd, new_name, RENAME_NOREPLACE))
        return true;
    // Where the filesystem lacks the flag, the check that was made against the tree has to do.
    return (replace || errno == EINVAL) && !renameat(source.lease.fd, name, target.lease.fd, new_name);
}

static void move_node(Place *from, const char *name, Branch *to, const char *new_name, Slot **new_slot) {
    Tree *tree = from->tree;
    Node *node = from->node;
    Branch *child = g_steal_pointer(&from->slot->top->child);
    slot_record(tree, from->branch, name, 0, 0);
    slot_record(tree, to, new_name, 0, 0);
    Slot *slot = *new_slot = slot_record(tree, to, new_name, node->mode, 0);
    slot->top->child = child;
    if (child) branch_move(child, to, new_name);
    node_attach(slot, node);
    node_detach(tree, from->slot, false);
    disk_file_renamed(tree, node);
}

static bool shows_lower_files(const Dir *dir) {
    for (guint i = 0; dir && i < dir->ordered->len; i++) {
        const Slot *slot = dir->ordered->pdata[i];
        if (slot->shown.layer &&
            (!slot->shown.layer->loose || (slot->node && shows_lower_files(slot->node->dir))))
            return true;
    }
    return false;
}

static bool move(Place *from, Place *to, const char *given_name, const char *given_new_name, bool replace,
                 GError **error) {
    Tree *tree = from->tree;
    bool directory = S_ISDIR(from->node->mode);
    // A swap or a revert during the copying brings files that would be left behind. The kernel tries again.
    if (!is_loose(from->slot->top) || (has_lower_directory(from->slot) && shows_lower_files(from->node->dir)))
        return fail_code(error, ESTALE);
    // Two spellings in the loose directory cannot move as one; mv then copies.
    const Version *second = from->slot->top->below;
    if (is_loose(second) && second->type != TYPE_MARKER) return fail_code(error, EXDEV);
    from->branch = from->slot->top->branch;
    if (to->node && is_loose(to->slot->top)) to->branch = to->slot->top->branch;
    g_autofree char *name = g_strdup(slot_name(from->slot));
    g_autofree char *new_name = g_strdup(to->node ? slot_name(to->slot) : given_new_name);

    if (directory && (has_lower_directory(from->slot) || has_lower_directory(to->slot)) &&
        !make_opaque(tree, from->node, error))
        return false;
    g_auto(FdLease) kept_open = FD_LEASE_NONE;
    // A file of a bundle needs no marker to be replaced, and one would show it gone for a moment.
    if (to->node && is_loose(to->slot->top) && !prepare_removal(to, &kept_open, error)) return false;
    if (!hide_lower(from, error)) return false;
    if (!rename_on_disk(from, name, to->branch, new_name, replace)) return fail_errno(error, "cannot rename");

    if (to->node) drop_name(to, &kept_open);
    Slot *new_slot;
    move_node(from, name, to->branch, new_name, &new_slot);
    remove_markers(tree, new_slot);
    finish(tree, from->slot, given_name);
    finish(tree, new_slot, given_new_name);
    return true;
}

bool tree_rename(Tree *tree, Node *parent, const char *name, Node *new_parent, const char *new_name,
                 bool replace, Pace pace, GError **error) {
    TREE_LOCKED(tree);
    watch_take_queued(tree);
    g_auto(Place) from = {0}, to = {0};
    if (!place_find(&from, tree, parent, name, error) ||
        !place_find(&to, tree, new_parent, new_name, error) || !check_target(&from, &to, replace, error))
        return false;
    if (from.node == to.node) return true;
    if (!copy_source(tree, from.node, pace, error)) return false;

    // The lock may have been dropped.
    const Node *copied = from.node;
    from.node->holds++;
    bool found = loose_branch(tree, new_parent, error) && place_open(&from, tree, parent, name, error) &&
                 place_open(&to, tree, new_parent, new_name, error) &&
                 check_target(&from, &to, replace, error) &&
                 (from.node == copied || fail_code(error, ESTALE));
    node_release(tree, (Node *)copied);
    bool moved = found && move(&from, &to, name, new_name, replace, error);
    dir_settle(tree, parent->dir);
    dir_settle(tree, new_parent->dir);
    return moved;
}
