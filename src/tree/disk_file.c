#include "tree/internal.h"

#include "base/clock.h"

// Nothing says when a program closes a file. While we can write to it, it cannot be run from the loose
// directory, and that directory's watchers get no CLOSE_WRITE.
#define WRITER_IDLE_TIME (100 * MILLISECOND)

DiskFile *disk_file_new(FdPool *pool, int fd, Access access) {
    DiskFile *file = g_atomic_rc_box_new0(DiskFile);
    file->pool = pool;
    file->access = access;
    file->name_unsynced = true;
    fstat(fd, &file->status);
    file->watch.has_pages = access != ACCESS_PATH; // a copy's may be cached already
    g_auto(FdLease) first = fd_pool_adopt(pool, &file->pooled, fd);
    return file;
}

static void disk_file_clear(void *item) {
    DiskFile *file = item;
    fd_lease_end(&file->pin);
    fd_pool_close(file->pool, &file->pooled);
}

void disk_file_unref(DiskFile *file) {
    g_atomic_rc_box_release_full(file, disk_file_clear);
}

static int reopen(Tree *tree, const Node *node) {
    for (const GSList *link = node->slots; link; link = link->next) {
        const Version *winner = slot_winner(link->data);
        if (!winner || winner->branch->layer != node->layer) continue;
        g_auto(Fd) fd = branch_open_version(tree, link->data, winner);
        struct stat status;
        if (fd < 0 && (errno == EMFILE || errno == ENFILE)) return -1;
        if (!fstat(fd, &status) && status.st_dev == node->file->status.st_dev &&
            status.st_ino == node->file->status.st_ino && (status.st_mode & S_IFMT) == node->mode)
            return g_steal_fd(&fd);
    }
    errno = ESTALE;
    return -1;
}

// The kernel has checked the caller, who may have opened the file before its mode was taken away.
static int open_despite_mode(Tree *tree, Node *node, int fd, int flags) {
    struct stat status;
    if (errno != EACCES || !node_is_loose(node) || fstat(fd, &status)) return -1;
    if (chmod(fd_path(fd).text, status.st_mode | S_IRUSR | S_IWUSR)) {
        errno = EACCES;
        return -1;
    }
    node->file->busy++;
    int opened = open(fd_path(fd).text, flags), cause = errno;
    chmod(fd_path(fd).text, status.st_mode);
    disk_file_end_hidden_change(tree, node, fd);
    errno = cause;
    return opened;
}

// The descriptor keeps its number, so that leases of it stay good.
static bool set_access(Tree *tree, Node *node, int fd, Access access) {
    int flags = (access == ACCESS_WRITE ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK;
    g_auto(Fd) opened = open(fd_path(fd).text, flags);
    if (opened < 0) opened = open_despite_mode(tree, node, fd, flags);
    if (opened < 0 || dup3(opened, fd, O_CLOEXEC) < 0) return false;
    node->file->access = access;
    return true;
}

FdLease disk_file_open(Tree *tree, Node *node, Access access) {
    DiskFile *file = node->file;
    FdLease lease = fd_pool_lease(file->pool, &file->pooled);
    if (lease.fd < 0) {
        lease = fd_pool_adopt(file->pool, &file->pooled, reopen(tree, node));
        file->access = ACCESS_PATH;
    }
    if (lease.fd >= 0 && file->access < access && !set_access(tree, node, lease.fd, access))
        fd_lease_end(&lease);
    return lease;
}

FdLease disk_file_lease(Tree *tree, Node *node, Access access) {
    FdLease lease = disk_file_open(tree, node, access);
    if (lease.fd < 0 || access == ACCESS_PATH) return lease;
    // It is probably open, and once it has been replaced this descriptor is the only way to it.
    fd_lease_favour(&lease);
    if (!node->file->watch.has_pages) file_watch_request(tree, node);
    node->file->watch.has_pages = true;
    return lease;
}

// The node must outlast the events of a change, to recognise them.
static void keep_recent(Tree *tree, Node *node) {
    // A directory's file is replaced whenever its layers change, and has no writer to retire.
    if (S_ISDIR(node->mode)) return;
    if (!node->file->touched) {
        node->holds++;
        g_queue_push_tail(&tree->recent, node);
    }
    node->file->touched = clock_now();
    if (!tree->recent_due) tree->recent_due = node->file->touched + WRITER_IDLE_TIME;
}

void disk_file_begin_change(Tree *tree, Node *node, int fd) {
    DiskFile *file = node->file;
    Slot *slot = node_slot(node);
    struct stat now;
    // An edit from outside that is not yet known would otherwise be taken for part of this one.
    if (!file->busy && slot && !S_ISDIR(node->mode) && !fstat(fd, &now) &&
        !io_same_version(&now, &file->status)) {
        slot_mark(slot, 0);
        dir_settle(tree, slot->dir);
    }
    file->busy++;
    keep_recent(tree, node); // now, since the change's event may be the last thing to wake tree_poll's caller
}

void disk_file_end_change(Tree *tree, Node *node, int fd) {
    int saved = errno;
    DiskFile *file = node->file;
    file->busy--;
    file->own = !fstat(fd, &file->status);
    file->ctime_shown.tv_sec = 0;
    node->generation++;
    keep_recent(tree, node);
    errno = saved;
}

void disk_file_end_hidden_change(Tree *tree, Node *node, int fd) {
    DiskFile *file = node->file;
    struct timespec before = file->own && file->ctime_shown.tv_sec ? file->ctime_shown : file->status.st_ctim;
    disk_file_end_change(tree, node, fd);
    file->ctime_shown = before;
}

void disk_file_renamed(Tree *tree, Node *node) {
    g_auto(FdLease) lease = disk_file_lease(tree, node, ACCESS_PATH);
    node->file->name_unsynced = true;
    node->file->busy++;
    disk_file_end_change(tree, node, lease.fd);
}

GPtrArray *disk_file_retire_idle(Tree *tree, int64_t now) {
    GPtrArray *retired = g_ptr_array_new();
    for (guint left = tree->recent.length; left; left--) {
        Node *node = g_queue_pop_head(&tree->recent);
        DiskFile *file = node->file;
        if (file->busy || now - file->touched < WRITER_IDLE_TIME / 2) {
            g_queue_push_tail(&tree->recent, node);
            continue;
        }
        g_auto(FdLease) lease = fd_pool_lease(file->pool, &file->pooled);
        if (lease.fd >= 0 && file->access == ACCESS_WRITE) set_access(tree, node, lease.fd, ACCESS_READ);
        file->touched = 0;
        file_watch_request(tree, node);
        g_ptr_array_add(retired, node);
    }
    tree->recent_due = tree->recent.length ? now + WRITER_IDLE_TIME : 0;
    return retired;
}
