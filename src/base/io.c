#include "base/io.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/path.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>

FdPath fd_path(int fd) {
    FdPath path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

ssize_t io_read_at(int fd, void *buffer, size_t length, uint64_t offset, Pace pace) {
    int flags = pace == PACE_QUICK ? RWF_NOWAIT : 0;
    size_t done = 0;
    while (done < length) {
        struct iovec rest = {(char *)buffer + done, length - done};
        ssize_t got = preadv2(fd, &rest, 1, (off_t)(offset + done), flags);
        if (got == 0) break;
        if (got > 0)
            done += (size_t)got;
        else if (flags && errno == EOPNOTSUPP) // tmpfs and overlayfs cannot tell whether they would wait
            flags = 0;
        else if (errno != EINTR)
            return -1;
    }
    return (ssize_t)done;
}

// An offset of -1 means the file position.
static bool write_all(int fd, const char *data, size_t length, off_t offset) {
    for (size_t done = 0; done < length;) {
        ssize_t wrote = offset < 0 ? write(fd, data + done, length - done)
                                   : pwrite(fd, data + done, length - done, offset + (off_t)done);
        if (wrote < 0 && errno != EINTR) return false;
        if (wrote > 0) done += (size_t)wrote;
    }
    return true;
}

bool io_write_at(int fd, const void *data, size_t length, uint64_t offset) {
    return write_all(fd, data, length, (off_t)offset);
}

bool io_write(int fd, const void *data, size_t length) {
    return write_all(fd, data, length, -1);
}

bool io_copy(int from, uint64_t from_offset, int to, uint64_t to_offset, uint64_t length) {
    off_t in = (off_t)from_offset, out = (off_t)to_offset;
    for (ssize_t copied; length && (copied = copy_file_range(from, &in, to, &out, length, 0)) > 0;)
        length -= (uint64_t)copied;
    // The kernel declines across filesystems. A real fault shows again below.
    g_autofree char *buffer = g_malloc(MIN(length, 128 * KIB));
    for (ssize_t got; length; in += got, out += got, length -= (uint64_t)got) {
        got = io_read_at(from, buffer, MIN(length, 128 * KIB), (uint64_t)in, PACE_WAIT);
        if (got == 0) errno = EIO;
        if (got <= 0 || !io_write_at(to, buffer, (size_t)got, (uint64_t)out)) return false;
    }
    return true;
}

bool io_fd_has_writer(int fd) {
    // A writer that comes during the lease raises this signal, which does nothing by default.
    if (fcntl(fd, F_SETSIG, SIGURG)) return false;
    if (fcntl(fd, F_SETLEASE, F_RDLCK)) return errno == EAGAIN;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}

bool io_has_writer(const char *path) {
    g_auto(Fd) fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return io_fd_has_writer(fd);
}

bool io_list(int dir_fd, DirVisitor visit, void *context) {
    int fd = openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream && fd >= 0) fd_close(fd);
    if (!stream) return false;
    for (struct dirent *entry; errno = 0, entry = readdir(stream);) {
        struct stat status = {.st_mode = DTTOIF((mode_t)entry->d_type)};
        if (path_is_dots(entry->d_name)) continue;
        if (entry->d_type == DT_UNKNOWN && fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW)) continue;
        visit(context, entry->d_name, status.st_mode & S_IFMT);
    }
    int cause = errno;
    closedir(stream);
    errno = cause;
    return !cause;
}

int io_open_beneath(int dir_fd, const char *path) {
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    int fd = fcntl(dir_fd, F_DUPFD_CLOEXEC, 0);
    for (char **name = names; fd >= 0 && *name; name++) {
        g_auto(Fd) parent = fd;
        fd = openat(parent, *name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    return fd;
}

int io_open_confined(int dir_fd, const char *path, int flags) {
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    return (int)syscall(SYS_openat2, dir_fd, path, &how, sizeof how);
}

bool io_is_remote(int fd) {
    static const uint32_t remote[] = {NFS_SUPER_MAGIC,  SMB_SUPER_MAGIC, SMB2_SUPER_MAGIC, CIFS_SUPER_MAGIC,
                                      CEPH_SUPER_MAGIC, V9FS_MAGIC,      AFS_FS_MAGIC,     FUSE_SUPER_MAGIC};
    struct statfs filesystem;
    if (fstatfs(fd, &filesystem)) return false;
    for (size_t i = 0; i < G_N_ELEMENTS(remote); i++)
        if ((uint32_t)filesystem.f_type == remote[i]) return true;
    return false;
}

bool io_same_version(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           clock_same(a->st_mtim, b->st_mtim) && clock_same(a->st_ctim, b->st_ctim);
}

uint64_t io_boot_id(void) {
    char id[36] = "";
    g_auto(Fd) fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    io_read_at(fd, id, sizeof id, 0, PACE_WAIT);
    return hash_bytes(id, sizeof id);
}
