#include "tree/internal.h"

static void widen(LooseDir *entered) {
    entered->widened = (entered->before.st_mode & S_IRWXU) != S_IRWXU &&
                       !chmod(fd_path(entered->lease.fd).text, entered->before.st_mode | S_IRWXU);
}

LooseDir loose_enter_fd(int fd) {
    LooseDir entered = {.lease = {.fd = fd}};
    if (!fstat(fd, &entered.before)) widen(&entered);
    return entered;
}

bool loose_enter(Tree *tree, Branch *branch, bool keep_times, LooseDir *entered) {
    *entered = (LooseDir){.lease = branch_lease(tree, branch)};
    if (entered->lease.fd < 0) return false;
    if (!branch->layer->loose || (!keep_times && tree->uid == 0)) return true;
    if (fstat(entered->lease.fd, &entered->before)) return false;
    entered->keep_times = keep_times;
    if (tree->uid != 0) widen(entered);
    return true;
}

void loose_leave(LooseDir *entered) {
    int saved = errno;
    if (entered->keep_times)
        utimensat(entered->lease.fd, ".",
                  (struct timespec[]){entered->before.st_atim, entered->before.st_mtim}, 0);
    if (entered->widened) chmod(fd_path(entered->lease.fd).text, entered->before.st_mode);
    fd_lease_end(&entered->lease);
    *entered = (LooseDir){0};
    errno = saved;
}

bool loose_create_empty(int dir_fd, const char *name) {
    return !mknodat(dir_fd, name, S_IFREG | 0644, 0) || errno == EEXIST;
}

bool loose_is_not_private(void *context G_GNUC_UNUSED, const FolderEntry *entry) {
    return marker_classify(entry->path) != NAME_PRIVATE;
}

bool loose_put_marker(Tree *tree, Branch *branch, const char *marker, bool keep_times) {
    g_auto(LooseDir) entered = {0};
    if (!loose_enter(tree, branch, keep_times, &entered) || !loose_create_empty(entered.lease.fd, marker))
        return false;
    slot_record(tree, branch, marker, S_IFREG, 0);
    return true;
}

static Branch *existing_branch(const Dir *dir) {
    Branch *top = dir->branches->len ? dir->branches->pdata[0] : NULL;
    return top && top->layer->loose ? top : NULL;
}

// The new directory looks like the one that it stands in for, and its parent does not look changed.
static bool make_directory(Tree *tree, Branch *parent, const char *name, const struct stat *like) {
    g_auto(LooseDir) entered = {0};
    if (!loose_enter(tree, parent, true, &entered)) return false;
    if (mkdirat(entered.lease.fd, name, like->st_mode & 07777)) return errno == EEXIST;
    utimensat(entered.lease.fd, name, (struct timespec[]){like->st_atim, like->st_mtim}, AT_SYMLINK_NOFOLLOW);
    return true;
}

Branch *loose_branch(Tree *tree, Node *directory, GError **error) {
    if (!tree->loose) return fail_null(error, EROFS, "there is no loose directory");
    if (tree->loose_is_gone) roots_restore_loose(tree);
    Dir *dir = dir_get(tree, directory, error);
    if (!dir) return NULL;
    Slot *slot = node_slot(directory);
    if (!existing_branch(dir) && slot && slot->dir) {
        Branch *parent = loose_branch(tree, slot->dir->node, error);
        if (!parent) return NULL;
        TreeEntry shown;
        node_describe(tree, directory, &shown);
        if (!make_directory(tree, parent, slot_name(slot), &shown.status))
            return fail_errno_null(error, "cannot create %s", slot_name(slot));
        g_autofree char *name = g_strdup(slot_name(slot));
        branch_refresh(tree, parent, name, 0);
        slot->hints &= (uint8_t)~HINT_RELISTED; // the listing looks the same
        dir_settle(tree, slot->dir);
    }
    Branch *branch = existing_branch(dir);
    return branch ? branch : fail_null(error, ENOENT, "the directory has been removed");
}
