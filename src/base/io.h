// Whole reads, writes and copies on descriptors. Those without a GError leave the cause in errno.
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/stat.h>
#include <unistd.h>

// A descriptor that `g_auto(Fd)` closes.
typedef int Fd;

static inline void fd_close(Fd fd) {
    int saved = errno;
    close(fd);
    errno = saved;
}
G_DEFINE_AUTO_CLEANUP_FREE_FUNC(Fd, fd_close, -1)

// The path by which a call that takes no descriptor reaches one.
typedef struct {
    char text[32];
} FdPath;
FdPath fd_path(int fd);

// Returns fewer bytes than asked only at the end of the file, or -1.
ssize_t io_read_at(int fd, void *buffer, size_t length, uint64_t offset, Pace pace);
bool io_write_at(int fd, const void *data, size_t length, uint64_t offset);
bool io_write(int fd, const void *data, size_t length);
// Copies in the kernel, sharing blocks where the filesystem can. EIO if `from` ends early.
bool io_copy(int from, uint64_t from_offset, int to, uint64_t to_offset, uint64_t length);

// Whether some process has the file open for writing. False where that cannot be told.
bool io_has_writer(const char *path);
bool io_fd_has_writer(int fd);

// Calls `visit` for each entry but "." and "..", with its S_IFMT type. `dir_fd` may be an O_PATH one.
typedef void (*DirVisitor)(void *context, const char *name, mode_t type);
bool io_list(int dir_fd, DirVisitor visit, void *context);

// Opens the directory at a clean path under `dir_fd`, with O_PATH, following no symbolic link.
int io_open_beneath(int dir_fd, const char *path);

// Opens a path under `dir_fd`, through neither a symbolic link nor a mount point.
int io_open_confined(int dir_fd, const char *path, int flags);
// Whether other machines, or another daemon, can change the filesystem unseen by inotify.
bool io_is_remote(int fd);
// Whether two results of stat show one file with no change in between.
bool io_same_version(const struct stat *a, const struct stat *b);
// Differs after each start of the kernel, and so after anything that loses unsynced writes.
uint64_t io_boot_id(void);
