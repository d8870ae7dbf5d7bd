// Changes to what a node holds.
#include "tree/edit.h"

#include "base/limits.h"
#include "tree/internal.h"

// A filesystem frees this much of a file in about a millisecond.
#define QUICKLY_FREED (8 * MIB)

// A change to a loose file, made with the tree unlocked.
typedef struct {
    Tree *tree;
    Node *node;
    DiskFile *file;
    FdLease lease;
    Change change;
} Edit;

static bool edit_begin(Edit *edit, uint64_t keep, Access access, Pace pace, GError **error) {
    TREE_LOCKED(edit->tree);
    if (!copy_up(edit->tree, edit->node, keep, false, pace, error)) return false;
    uint64_t size = (uint64_t)edit->node->file->status.st_size;
    if (pace == PACE_QUICK && size - MIN(keep, size) > QUICKLY_FREED) return fail_code(error, EWOULDBLOCK);
    edit->lease = disk_file_lease(edit->tree, edit->node, access);
    if (edit->lease.fd < 0) return fail_errno(error, "cannot write");
    edit->file = g_atomic_rc_box_acquire(edit->node->file);
    disk_file_begin_change(edit->tree, edit->node, edit->lease.fd);
    return true;
}

static void edit_end(Edit *edit) {
    if (!edit->file) return;
    TREE_LOCKED(edit->tree);
    // A directory may have been given a new DiskFile meanwhile.
    if (edit->file == edit->node->file) disk_file_end_change(edit->tree, edit->node, edit->lease.fd);
    if (edit->node->dir) edit->node->dir->relisted_at.tv_sec = 0;
    for (const GSList *link = edit->node->slots; link; link = link->next)
        events_note_own(edit->tree, link->data, edit->change);
    fd_lease_end(&edit->lease);
    disk_file_unref(edit->file);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Edit, edit_end)

ssize_t tree_write(Tree *tree, Node *file, const void *data, size_t length, uint64_t offset, Pace pace,
                   GError **error) {
    g_auto(Edit) edit = {.tree = tree, .node = file, .change = CHANGE_CONTENT};
    if (!edit_begin(&edit, COPY_ALL, ACCESS_WRITE, pace, error)) return -1;
    ssize_t wrote = pwrite(edit.lease.fd, data, length, (off_t)offset);
    if (wrote < 0) error_set_from_errno(error, "cannot write");
    return wrote;
}

bool tree_set_attributes(Tree *tree, Node *node, const TreeAttributes *attributes, Pace pace,
                         GError **error) {
    bool sized = attributes->set_size;
    g_auto(Edit) edit = {.tree = tree, .node = node, .change = sized ? CHANGE_CONTENT : CHANGE_ATTRIBUTES};
    if (!edit_begin(&edit, sized ? attributes->size : COPY_ALL, sized ? ACCESS_WRITE : ACCESS_PATH, pace,
                    error))
        return false;
    int fd = edit.lease.fd;
    bool owned = attributes->uid != (uid_t)-1 || attributes->gid != (gid_t)-1;
    bool timed = attributes->times[0].tv_nsec != UTIME_OMIT || attributes->times[1].tv_nsec != UTIME_OMIT;
    // The owner goes before the mode, since a new owner clears the set-id bits.
    return ((!owned || !fchownat(fd, "", attributes->uid, attributes->gid, AT_EMPTY_PATH)) &&
            (!attributes->set_mode || !chmod(fd_path(fd).text, attributes->mode & 07777)) &&
            (!sized || !ftruncate(fd, (off_t)attributes->size)) &&
            (!timed || !utimensat(AT_FDCWD, fd_path(fd).text, attributes->times, 0))) ||
           fail_errno(error, "cannot change the attributes");
}

bool tree_allocate(Tree *tree, Node *file, int mode, uint64_t offset, uint64_t length, GError **error) {
    g_auto(Edit) edit = {.tree = tree, .node = file, .change = CHANGE_CONTENT};
    return edit_begin(&edit, COPY_ALL, ACCESS_WRITE, PACE_WAIT, error) &&
           (!fallocate(edit.lease.fd, mode, (off_t)offset, (off_t)length) ||
            fail_errno(error, "cannot allocate"));
}

static void close_fd_in(void *fd) {
    close(*(int *)fd);
}

// A program does not know that the file's name, and those of its directories, are new to the loose directory.
static bool open_directories(Tree *tree, const Node *directory, GArray *fds, GError **error) {
    Branch *branch =
        directory->dir && directory->dir->branches->len ? directory->dir->branches->pdata[0] : NULL;
    for (; branch && branch->layer->loose && branch->parent; branch = branch->parent) {
        g_auto(LooseDir) entered = {0};
        int fd = loose_enter(tree, branch, false, &entered)
                     ? openat(entered.lease.fd, ".", O_RDONLY | O_CLOEXEC)
                     : -1;
        if (fd < 0) return fail_errno(error, "cannot sync");
        g_array_append_val(fds, fd);
    }
    return true;
}

static bool prepare_sync(Tree *tree, Node *node, Content *content, GArray *directories, GError **error) {
    TREE_LOCKED(tree);
    if (!node_is_loose(node)) return true;
    if (S_ISDIR(node->mode)) return open_directories(tree, node, directories, error);
    if (!copy_up(tree, node, COPY_ALL, true, PACE_WAIT, error) || !content_take(tree, node, content, error))
        return false;
    for (const GSList *link = node->file->name_unsynced ? node->slots : NULL; link; link = link->next)
        if (!open_directories(tree, ((Slot *)link->data)->dir->node, directories, error)) return false;
    return true;
}

bool tree_sync(Tree *tree, Node *node, bool data_only, GError **error) {
    g_auto(Content) content = {0};
    g_autoptr(GArray) directories = g_array_new(false, false, sizeof(int));
    g_array_set_clear_func(directories, close_fd_in);
    if (!prepare_sync(tree, node, &content, directories, error)) return false;
    // A new name comes with a new link count, which fdatasync may leave behind.
    if (content.file && (data_only && !directories->len ? fdatasync : fsync)(content.lease.fd))
        return fail_errno(error, "cannot sync");
    for (guint i = 0; i < directories->len; i++)
        if (fsync(g_array_index(directories, int, i))) return fail_errno(error, "cannot sync");
    TREE_LOCKED(tree);
    if (content.file) content.file->name_unsynced = false;
    return true;
}

bool tree_statfs(Tree *tree, struct statvfs *status, GError **error) {
    if (tree->loose) {
        if (fstatvfs(tree->loose->root_fd, status)) return fail_errno(error, "%s", tree->loose->location);
    } else {
        TREE_LOCKED(tree);
        *status = (struct statvfs){.f_bsize = 4 * KIB, .f_frsize = 4 * KIB};
        for (guint i = 0; i < tree->stack->len; i++) {
            const Bundle *bundle = ((Layer *)tree->stack->pdata[i])->bundle;
            status->f_blocks += bundle ? bundle->data->size / status->f_frsize + 1 : 1;
            status->f_files += bundle ? bundle->index.count : 1;
        }
    }
    status->f_namemax = LIMIT_NAME;
    return true;
}
