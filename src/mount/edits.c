// Requests that change the tree. The helper's are replays, and never reach it.
#include "mount/request.h"

#include "mount/notifier.h"
#include "mount/replay.h"

#include <stdio.h>

static void run(Request *request) {
    request->edits = true;
    request_run(request);
}

// Other spellings of a changed name can be invalidated only after the reply. Without the directory's
// attributes the kernel must ask before it looks inside again, and that request waits for them.
static void guard_spellings(const Request *request, const Node *directory) {
    Mount *mount = request->mount;
    if (mount->options->ignore_case && !notifier_wait(mount->notifier, notifier_last(mount->notifier), 0))
        fuse_lowlevel_notify_inval_inode(mount->session, mount_node_id(mount, directory), -1, 0);
}

static bool reply_done(const Request *request, bool done) {
    if (done && request->name) guard_spellings(request, request->node);
    if (done && request->other) guard_spellings(request, request->other);
    if (done) fuse_reply_err(request->fuse, 0);
    return done;
}

static bool create(Request *request, Pace pace, GError **error) {
    bool opens = request->flags;
    TreeEntry entry;
    if (tree_create(request->mount->tree, request->node, request->name, &request->file, pace, &entry,
                    error)) {
        guard_spellings(request, request->node);
        request_reply_entry(request->fuse, &entry, opens ? &request->open : NULL);
        return true;
    }
    // The kernel had not yet heard that the name exists. ESTALE makes it look again, and open that file.
    if (opens && !(request->open.flags & O_EXCL) && error_code(*error) == EEXIST) (*error)->code = ESTALE;
    return false;
}

static void make(fuse_req_t fuse, fuse_ino_t parent, const char *name, TreeNewFile file,
                 const struct fuse_file_info *open) {
    Request request = request_new(fuse, parent, create);
    if (replay_answer_create(request.mount->replay, fuse, request.node, name, file.mode & S_IFMT)) return;
    request.name = name;
    request.file = file;
    request.file.uid = fuse_req_ctx(fuse)->uid;
    request.file.gid = fuse_req_ctx(fuse)->gid;
    request.flags = open != NULL;
    if (open) request.open = (struct fuse_file_info){.flags = open->flags, .keep_cache = true};
    run(&request);
}

static void on_create(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *open) {
    make(fuse, parent, name, (TreeNewFile){.mode = S_IFREG | (mode & 07777)}, open);
}

static void on_mknod(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode, dev_t device) {
    make(fuse, parent, name, (TreeNewFile){.mode = mode, .device = device}, NULL);
}

static void on_mkdir(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode) {
    make(fuse, parent, name, (TreeNewFile){.mode = S_IFDIR | (mode & 07777)}, NULL);
}

static void on_symlink(fuse_req_t fuse, const char *target, fuse_ino_t parent, const char *name) {
    make(fuse, parent, name, (TreeNewFile){.mode = S_IFLNK | 0777, .target = target}, NULL);
}

static void on_link(fuse_req_t fuse, fuse_ino_t id, fuse_ino_t parent, const char *name) {
    make(fuse, parent, name, (TreeNewFile){.link = mount_node(fuse_req_userdata(fuse), id)}, NULL);
}

static bool remove_name(Request *request, Pace pace G_GNUC_UNUSED, GError **error) {
    return reply_done(request,
                      tree_remove(request->mount->tree, request->node, request->name, request->flags, error));
}

static void unlink_or_rmdir(fuse_req_t fuse, fuse_ino_t parent, const char *name, bool directory) {
    Request request = request_new(fuse, parent, remove_name);
    request.name = name;
    request.flags = directory;
    if (!replay_answer_delete(request.mount->replay, fuse)) run(&request);
}

static void on_unlink(fuse_req_t fuse, fuse_ino_t parent, const char *name) {
    unlink_or_rmdir(fuse, parent, name, false);
}

static void on_rmdir(fuse_req_t fuse, fuse_ino_t parent, const char *name) {
    unlink_or_rmdir(fuse, parent, name, true);
}

static bool rename_name(Request *request, Pace pace, GError **error) {
    if (request->flags & ~RENAME_NOREPLACE) return fail_code(error, EINVAL);
    return reply_done(request, tree_rename(request->mount->tree, request->node, request->name, request->other,
                                           request->other_name, !request->flags, pace, error));
}

static void on_rename(fuse_req_t fuse, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags) {
    Request request = request_new(fuse, parent, rename_name);
    request.name = name;
    request.other = mount_node(request.mount, new_parent);
    request.other_name = new_name;
    request.flags = (int)flags;
    run(&request);
}

static bool write_file(Request *request, Pace pace, GError **error) {
    Mount *mount = request->mount;
    ssize_t wrote =
        tree_write(mount->tree, request->node, request->data, request->size, request->offset, pace, error);
    if (wrote < 0) return false;
    mount->counters.bytes_written += (uint64_t)wrote;
    fuse_reply_write(request->fuse, (size_t)wrote);
    return true;
}

static void on_write(fuse_req_t fuse, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *open G_GNUC_UNUSED) {
    Request request = request_new(fuse, id, write_file);
    request.data = data;
    request.size = size;
    request.offset = (uint64_t)offset;
    run(&request);
}

static bool set_attributes(Request *request, Pace pace, GError **error) {
    Mount *mount = request->mount;
    bool replayed = replay_is_from_helper(mount->replay, request->fuse);
    if (!replayed && !tree_set_attributes(mount->tree, request->node, &request->attributes, pace, error))
        return false;
    TreeEntry entry;
    tree_stat(mount->tree, request->node, &entry);
    replay_adjust_attributes(mount->replay, request->fuse, &entry);
    request_reply_attributes(request->fuse, &entry);
    return true;
}

static struct timespec time_to_set(struct timespec given, bool set, bool now) {
    return now   ? (struct timespec){.tv_nsec = UTIME_NOW}
           : set ? given
                 : (struct timespec){.tv_nsec = UTIME_OMIT};
}

static void on_setattr(fuse_req_t fuse, fuse_ino_t id, struct stat *status, int set,
                       struct fuse_file_info *open G_GNUC_UNUSED) {
    Request request = request_new(fuse, id, set_attributes);
    bool sized = set & FUSE_SET_ATTR_SIZE;
    request.attributes = (TreeAttributes){
        .set_mode = set & FUSE_SET_ATTR_MODE,
        .set_size = sized,
        .mode = status->st_mode,
        .size = (uint64_t)status->st_size,
        .uid = set & FUSE_SET_ATTR_UID ? status->st_uid : (uid_t)-1,
        .gid = set & FUSE_SET_ATTR_GID ? status->st_gid : (gid_t)-1,
        .times = {time_to_set(status->st_atim, set & FUSE_SET_ATTR_ATIME, set & FUSE_SET_ATTR_ATIME_NOW),
                  time_to_set(status->st_mtim, set & FUSE_SET_ATTR_MTIME, set & FUSE_SET_ATTR_MTIME_NOW)},
    };
    run(&request);
}

static bool allocate(Request *request, Pace pace, GError **error) {
    if (pace == PACE_QUICK) return fail_code(error, EWOULDBLOCK);
    return reply_done(request, tree_allocate(request->mount->tree, request->node, request->flags,
                                             request->offset, request->size, error));
}

static void on_fallocate(fuse_req_t fuse, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *open G_GNUC_UNUSED) {
    Request request = request_new(fuse, id, allocate);
    request.flags = mode;
    request.offset = (uint64_t)offset;
    request.size = (uint64_t)length;
    run(&request);
}

static bool sync_node(Request *request, Pace pace, GError **error) {
    if (pace == PACE_QUICK) return fail_code(error, EWOULDBLOCK);
    return reply_done(request, tree_sync(request->mount->tree, request->node, request->flags, error));
}

static void on_fsync(fuse_req_t fuse, fuse_ino_t id, int data_only,
                     struct fuse_file_info *open G_GNUC_UNUSED) {
    Request request = request_new(fuse, id, sync_node);
    request.flags = data_only;
    run(&request);
}

// Locks are left out, so that the kernel keeps them; flush and extended attributes, so that it stops asking.
void edits_register(struct fuse_lowlevel_ops *ops) {
    ops->create = on_create;
    ops->mknod = on_mknod;
    ops->mkdir = on_mkdir;
    ops->symlink = on_symlink;
    ops->link = on_link;
    ops->unlink = on_unlink;
    ops->rmdir = on_rmdir;
    ops->rename = on_rename;
    ops->write = on_write;
    ops->setattr = on_setattr;
    ops->fallocate = on_fallocate;
    ops->fsync = on_fsync;
    ops->fsyncdir = on_fsync;
}
