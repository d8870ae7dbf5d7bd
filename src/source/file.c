#include "source/file.h"

#include "base/clock.h"
#include "base/io.h"

#include <fcntl.h>

typedef struct {
    Source source;
    Store *store;
    char *path;
    PooledFd pooled;
    bool slow;   // on a network filesystem, where any read may wait
    GMutex lock; // guards the rest
    struct stat status;
    bool overwritten;
    FdLease pin;
} FileSource;

static bool path_leads_to(const char *path, const struct stat *file) {
    struct stat named;
    return !stat(path, &named) && named.st_dev == file->st_dev && named.st_ino == file->st_ino;
}

// A new ctime alone may be an overwrite that put the mtime back, so it must have another explanation.
static bool only_metadata_changed(const FileSource *file, const struct stat *now) {
    const struct stat *then = &file->status;
    return now->st_dev == then->st_dev && now->st_ino == then->st_ino && now->st_size == then->st_size &&
           clock_same(now->st_mtim, then->st_mtim) &&
           (now->st_nlink != then->st_nlink || now->st_mode != then->st_mode || now->st_uid != then->st_uid ||
            now->st_gid != then->st_gid || !path_leads_to(file->path, now));
}

// Called after reading: a writer changes the file's times before its bytes.
static bool check_unchanged(FileSource *file, int fd, GError **error) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&file->lock);
    struct stat now;
    if (fstat(fd, &now)) return fail(error, EIO, "cannot read %s: %s", file->path, g_strerror(errno));
    if (!file->overwritten && !io_same_version(&now, &file->status)) {
        file->overwritten = !only_metadata_changed(file, &now);
        file->status = now;
    }
    return !file->overwritten || fail(error, EIO, "%s changed while it was in use", file->path);
}

static FdLease lease(FileSource *file, GError **error) {
    FdLease lease = fd_pool_lease(file->store->fds, &file->pooled);
    if (lease.fd >= 0) return lease;
    g_auto(Fd) fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat now, then = file_source_status(&file->source);
    if (fd < 0 || fstat(fd, &now))
        error_set(error, EIO, "cannot open %s again: %s", file->path, g_strerror(errno));
    else if (now.st_dev != then.st_dev || now.st_ino != then.st_ino)
        error_set(error, EIO, "%s was replaced while it was in use", file->path);
    else
        return fd_pool_adopt_lasting(file->store->fds, &file->pooled, g_steal_fd(&fd));
    return FD_LEASE_NONE;
}

static bool file_read(Source *source, void *buffer, size_t length, uint64_t offset, Pace pace,
                      GError **error) {
    FileSource *file = (FileSource *)source;
    if (pace == PACE_QUICK && file->slow) return fail_code(error, EWOULDBLOCK);
    g_auto(FdLease) held = lease(file, error);
    if (held.fd < 0) return false;
    ssize_t got = io_read_at(held.fd, buffer, length, offset, pace);
    if (got < 0 && errno == EWOULDBLOCK) return fail_code(error, EWOULDBLOCK);
    if (got < 0) return fail(error, EIO, "cannot read %s: %s", file->path, g_strerror(errno));
    file->store->bytes_read += (uint64_t)got;
    return check_unchanged(file, held.fd, error) &&
           ((size_t)got == length || fail(error, EIO, "%s is shorter than its stated size", file->path));
}

static bool file_copy(Source *source, uint64_t offset, int fd, uint64_t fd_offset, uint64_t length,
                      GError **error) {
    FileSource *file = (FileSource *)source;
    g_auto(FdLease) held = lease(file, error);
    if (held.fd < 0) return false;
    if (!io_copy(held.fd, offset, fd, fd_offset, length))
        return fail_errno(error, "cannot copy from %s", file->path);
    file->store->bytes_read += length;
    return check_unchanged(file, held.fd, error);
}

static void file_clear(void *source) {
    FileSource *file = source;
    fd_lease_end(&file->pin);
    fd_pool_close(file->store->fds, &file->pooled);
    g_free(file->path);
}

// Before Linux 6.13 file times move in clock ticks, and a write in the tick of the last one leaves no
// trace. Once that tick is over, every later write shows.
static bool stat_after_last_tick(int fd, struct stat *status) {
    if (fstat(fd, status)) return false;
    int64_t changed = clock_from_timespec(status->st_ctim);
    for (int64_t age; (age = clock_read(CLOCK_REALTIME_COARSE) - changed) <= 0 && age > -20 * MILLISECOND;)
        g_usleep(500);
    return true;
}

Source *file_source_open(Store *store, const char *path, GError **error) {
    static const SourceOps ops = {file_read, file_copy, file_clear};
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (fd < 0 || !stat_after_last_tick(fd, &status)) return fail_errno_null(error, "cannot open");
    if (!S_ISREG(status.st_mode))
        return fail_null(error, EINVAL, "not a regular file; save a pipe's output to a file first");
    FileSource *file = g_atomic_rc_box_new0(FileSource);
    file->source = (Source){.ops = &ops, .size = (uint64_t)status.st_size};
    file->store = store;
    file->path = g_strdup(path);
    file->slow = io_is_remote(fd);
    file->status = status;
    g_auto(FdLease) first = fd_pool_adopt_lasting(store->fds, &file->pooled, g_steal_fd(&fd));
    return &file->source;
}

struct stat file_source_status(Source *source) {
    FileSource *file = (FileSource *)source;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&file->lock);
    return file->status;
}

bool file_source_is_current(Source *source) {
    FileSource *file = (FileSource *)source;
    g_auto(FdLease) held = lease(file, NULL);
    struct stat status = file_source_status(source);
    return held.fd >= 0 && check_unchanged(file, held.fd, NULL) && path_leads_to(file->path, &status);
}

void file_source_pin(Source *source) {
    FileSource *file = (FileSource *)source;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&file->lock);
    if (!file->pin.pool) file->pin = fd_pool_lease(file->store->fds, &file->pooled);
}
