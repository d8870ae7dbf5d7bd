// An LD_PRELOAD library that fails one chosen call among those that write to a filesystem.
// FAILING_DISK names a file that holds a Plan, which the test and every process under it share.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

typedef struct {
    atomic_int calls; // so far
    int first, last;  // the calls that fail, counted from 1
    int code;
    char failed[1008]; // the first one's name and file
} Plan;

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static Plan *plan;
static atomic_bool written[1 << 16]; // by descriptor, since it was opened

__attribute__((constructor)) static void load_plan(void) {
    int fd = REAL(open64)(getenv("FAILING_DISK"), O_RDWR);
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    REAL(close)(fd);
}

// `fd` is the file, or the directory in which `name` is looked up.
static bool fails(const char *call, int fd, const char *name) {
    char link[32], path[512] = "";
    struct stat status;
    if (!plan) return false; // another library's constructor
    if (fd != AT_FDCWD) {
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (fstat(fd, &status) || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) ||
            readlink(link, path, sizeof path - 1) < 0 || strstr(path, "/memfd:") == path ||
            strstr(path, "/proc/") == path)
            return false;
    }
    // What is there already takes no room.
    if (strstr("open mkdir", call) && strcmp(name, ".") != 0 && !faccessat(fd, name, F_OK, 0)) return false;
    if (!*name) written[(unsigned short)fd] = true;
    int number = ++plan->calls;
    if (number < plan->first || number > plan->last) return false;
    if (number == plan->first) snprintf(plan->failed, sizeof plan->failed, "%s %s %s", call, path, name);
    errno = plan->code;
    return true;
}

// The C library's headers give the parameters reserved names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
#define WRAP(type, call, parameters, arguments, fd, name)                                                    \
    type call parameters {                                                                                   \
        return fails(#call, fd, name) ? -1 : REAL(call) arguments;                                           \
    }

WRAP(ssize_t, write, (int fd, const void *data, size_t size), (fd, data, size), fd, "")
WRAP(ssize_t, pwrite64, (int fd, const void *data, size_t size, off_t at), (fd, data, size, at), fd, "")
WRAP(ssize_t, copy_file_range, (int from, off_t *in, int to, off_t *out, size_t size, unsigned flags),
     (from, in, to, out, size, flags), to, "")
WRAP(ssize_t, sendfile64, (int to, int from, off_t *in, size_t size), (to, from, in, size), to, "")
WRAP(ssize_t, splice, (int from, off_t *in, int to, off_t *out, size_t size, unsigned flags),
     (from, in, to, out, size, flags), to, "")
WRAP(int, ftruncate64, (int fd, off_t size), (fd, size), fd, "")
WRAP(int, fallocate64, (int fd, int mode, off_t at, off_t size), (fd, mode, at, size), fd, "")
WRAP(int, fsync, (int fd), (fd), fd, "")
WRAP(int, fdatasync, (int fd), (fd), fd, "")
WRAP(int, syncfs, (int fd), (fd), fd, "")
WRAP(int, futimens, (int fd, const struct timespec times[2]), (fd, times), fd, "")
WRAP(int, fchmod, (int fd, mode_t mode), (fd, mode), fd, "")
WRAP(int, fsetxattr, (int fd, const char *key, const void *value, size_t size, int flags),
     (fd, key, value, size, flags), fd, "")
WRAP(int, mkdir, (const char *name, mode_t mode), (name, mode), AT_FDCWD, name)
WRAP(int, mkdirat, (int dir, const char *name, mode_t mode), (dir, name, mode), dir, name)
WRAP(int, symlinkat, (const char *target, int dir, const char *name), (target, dir, name), dir, name)
WRAP(int, linkat, (int from, const char *old, int to, const char *name, int flags),
     (from, old, to, name, flags), to, name)
WRAP(int, renameat, (int from, const char *old, int to, const char *name), (from, old, to, name), to, name)
WRAP(int, renameat2, (int from, const char *old, int to, const char *name, unsigned flags),
     (from, old, to, name, flags), to, name)

static int open_under(int dir, const char *name, int flags, va_list rest) {
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    if (creates && fails("open", dir, name)) return -1;
    return REAL(openat64)(dir, name, flags, creates ? va_arg(rest, mode_t) : 0);
}

int open64(const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int fd = open_under(AT_FDCWD, name, flags, rest);
    va_end(rest);
    return fd;
}

int openat64(int dir, const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int fd = open_under(dir, name, flags, rest);
    va_end(rest);
    return fd;
}

// As in the kernel, the descriptor is gone even if this fails.
int close(int fd) {
    bool failed = written[(unsigned short)fd] && fails("close", fd, "");
    written[(unsigned short)fd] = false;
    return REAL(close)(fd) || failed ? -1 : 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
