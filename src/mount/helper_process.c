// The helper's own side.
#include "mount/helper.h"

#include "base/io.h"
#include "base/limits.h"
#include "bundle/profile.h"

#include <dirent.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>

#define LINGER_MILLISECONDS 10
#define LARGEST_REQUEST (2 * MIB)

typedef struct {
    const char *mountpoint;
    Channel channel;
    int socket;
    int root;     // -1 between bursts
    bool private; // `root` is on a mount of our own, and so does not make `umount` fail
} Server;

// After an unmount the path leads somewhere else, where a replayed unlink would be a real one. Only our
// daemon shows HELPER_DIRECTORY, and only to the replaying thread.
static void open_root(Server *server) {
    int root = open_tree(AT_FDCWD, server->mountpoint, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    server->private = root >= 0;
    if (root < 0) root = open(server->mountpoint, O_PATH | O_DIRECTORY);
    struct stat status;
    if (server->channel == CHANNEL_REPLAY &&
        (fstatat(root, HELPER_DIRECTORY, &status, 0) || status.st_ino != INT32_MAX))
        close(g_steal_fd(&root));
    server->root = root;
}

// A read-only mount refuses each call before it raises an event. This opens our own mount and the filesystem
// under it for writing. The user's mount has a flag of its own, and stays read-only.
static void allow_replays(const Server *server) {
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
    struct statvfs status;
    if (!server->private || mount_setattr(server->root, "", AT_EMPTY_PATH, &writable, sizeof writable) ||
        fstatvfs(server->root, &status) || !(status.f_flag & ST_RDONLY))
        return;
    g_auto(Fd) filesystem = fspick(server->root, "", FSPICK_EMPTY_PATH);
    if (!fsconfig(filesystem, FSCONFIG_SET_FLAG, "rw", NULL, 0))
        fsconfig(filesystem, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
}

static bool is_on_our_mount(const Server *server, int fd) {
    struct statx root, found;
    return !statx(server->root, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &root) &&
           !statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &found) &&
           root.stx_dev_major == found.stx_dev_major && root.stx_dev_minor == found.stx_dev_minor;
}

static void modify(const Server *server, int directory, const char *name, bool content) {
    g_auto(Fd) file = openat(directory, name, O_PATH | O_NOFOLLOW);
    struct stat status;
    if (!is_on_our_mount(server, file) || fstat(file, &status)) return;
    // Not /proc/self, which shows the main thread's descriptors.
    g_autofree char *path = g_strdup_printf("/proc/thread-self/fd/%d", file);
    if (!content) {
        utimensat(AT_FDCWD, path, NULL, 0);
    } else if (S_ISREG(status.st_mode)) {
        utimensat(AT_FDCWD, path, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, status.st_mtim}, 0);
        g_auto(Fd) writer = open(path, O_WRONLY);
    }
}

static void create(int directory, const char *name, mode_t type) {
    if (S_ISDIR(type))
        mkdirat(directory, name, 0755);
    else if (S_ISLNK(type))
        (void)!symlinkat(".", directory, name);
    else
        mknodat(directory, name, type | 0644, 0);
}

// Stopping at the count saves the request that would find the end.
static void list(int directory, uint64_t from, uint64_t count) {
    g_auto(Fd) fd = openat(directory, ".", O_RDONLY);
    _Alignas(struct dirent64) char entries[64 * KIB];
    lseek(fd, (off_t)from, SEEK_SET);
    uint64_t seen = 0;
    for (ssize_t size; (!count || seen < count) && (size = getdents64(fd, entries, sizeof entries)) > 0;)
        for (const char *next = entries; next < entries + size; seen++)
            next += ((const struct dirent64 *)next)->d_reclen;
}

// Nothing that a profile or a symbolic link says leads off the mount.
static void rehearse(int root, char *step) {
    uint64_t kind = strtoull(step, &step, 10), offset = strtoull(step, &step, 10),
             length = strtoull(step, &step, 10);
    g_auto(Fd) fd =
        io_open_confined(root, step + 1, O_NOFOLLOW | (kind == STEP_READ ? O_RDONLY | O_NONBLOCK : O_PATH));
    if (fd < 0) return;
    if (kind == STEP_FOUND) fstat(fd, &(struct stat){0});
    if (kind == STEP_LIST) list(fd, 0, 0);
    if (kind == STEP_READ && length) posix_fadvise(fd, (off_t)offset, (off_t)length, POSIX_FADV_WILLNEED);
}

static void perform(const Server *server, const TaskHeader *task, int directory, const char *names,
                    const char *end) {
    switch ((TaskKind)task->kind) {
    case TASK_CREATE: create(directory, names, task->type); break;
    case TASK_DELETE: unlinkat(directory, names, S_ISDIR(task->type) ? AT_REMOVEDIR : 0); break;
    case TASK_MODIFY:
    case TASK_TOUCH: modify(server, directory, names, task->kind == TASK_MODIFY); break;
    case TASK_LIST: list(directory, task->number, task->count); break;
    case TASK_SYNC: {
        g_auto(Fd) fd = openat(directory, ".", O_RDONLY);
        syncfs(fd);
        break;
    }
    case TASK_REHEARSE:
        for (const char *name = names; name < end; name += strlen(name) + 1)
            rehearse(directory, (char *)name);
        break;
    case TASK_READ_AHEAD:
        for (const char *name = names; name < end; name += strlen(name) + 1) {
            g_auto(Fd) fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
            posix_fadvise(fd, 0, (off_t)task->number, POSIX_FADV_WILLNEED);
        }
        break;
    }
}

static void *serve(void *context) {
    Server *server = context;
    send(server->socket, &(pid_t){gettid()}, sizeof(pid_t), MSG_NOSIGNAL);
    struct {
        TaskHeader header;
        char text[LIMIT_PATH + 1 + HELPER_NAMES_SIZE + 1];
    } task;
    for (ssize_t size; (size = recv(server->socket, &task, sizeof task - 1, 0)) > 0;) {
        char *end = (char *)&task + size;
        *end = 0;
        if (server->root < 0) {
            open_root(server);
            if (server->channel == CHANNEL_REPLAY && task.header.number) allow_replays(server);
        }
        int directory = server->root < 0 ? -1 : io_open_beneath(server->root, task.text);
        if (is_on_our_mount(server, directory))
            perform(server, &task.header, directory, task.text + strlen(task.text) + 1, end);
        close(directory);
        send(server->socket, "", 1, MSG_NOSIGNAL);
        if (!poll(&(struct pollfd){server->socket, POLLIN, 0}, 1, server->private ? LINGER_MILLISECONDS : 0))
            close(g_steal_fd(&server->root));
    }
    return NULL;
}

static int receive_descriptor(int guard) {
    int fd = -1;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)];
    struct msghdr message = {.msg_iov = &(struct iovec){(char[1]){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    if (recvmsg(guard, &message, 0) > 0 && CMSG_FIRSTHDR(&message))
        memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
    return fd;
}

// A killed daemon's last thread may be waiting for a request that nobody else is left to answer.
static void fail_requests(int fuse_fd, pid_t daemon) {
    struct fuse_in_header *request = g_malloc(LARGEST_REQUEST);
    fcntl(fuse_fd, F_SETFL, O_NONBLOCK);
    while (getppid() == daemon) {
        if (read(fuse_fd, request, LARGEST_REQUEST) > 0)
            io_write(fuse_fd,
                     &(struct fuse_out_header){sizeof(struct fuse_out_header), -ENOTCONN, request->unique},
                     sizeof(struct fuse_out_header));
        else
            g_usleep(1000);
    }
    g_free(request);
}

// It must hold nothing open that a caller of `mount` is waiting to see closed.
static void keep_only(int *fds[], int count) {
    for (int i = 0; i < count; i++) *fds[i] = fcntl(*fds[i], F_DUPFD, 100);
    for (int i = 0; i < count; i++) *fds[i] = dup2(*fds[i], STDERR_FILENO + 1 + i);
    close_range(STDERR_FILENO + 1 + (unsigned)count, ~0U, 0);
    g_auto(Fd) null = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) dup2(null, fd);
}

void helper_process_run(const char *mountpoint, const int channels[CHANNEL_COUNT], int guard) {
    pid_t daemon = getppid();
    Server servers[CHANNEL_COUNT];
    for (Channel i = 0; i < CHANNEL_COUNT; i++) servers[i] = (Server){mountpoint, i, channels[i], .root = -1};
    keep_only((int *[]){&guard, &servers[CHANNEL_REPLAY].socket, &servers[CHANNEL_WARM].socket,
                        &servers[CHANNEL_LAUNCH].socket},
              1 + CHANNEL_COUNT);
    prctl(PR_SET_NAME, "bundlefs-helper");
    setsid();
    // A service manager signals both processes, and the daemon needs this one to write dirty pages as it
    // ends.
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    (void)!chdir("/");
    int reserved = dup(guard); // or ThreadSanitizer would mistake the connection for a file of theirs
    for (Channel i = 0; i < CHANNEL_COUNT; i++) g_thread_new("helper", serve, &servers[i]);
    // A thread that waits for a directory's lock cannot die, and must not keep the connection open.
    unshare(CLONE_FILES);
    close(reserved);
    int fuse_fd = receive_descriptor(guard);
    if (fuse_fd >= 0 && receive_descriptor(guard) < 0) fail_requests(fuse_fd, daemon);
    _exit(0);
}
