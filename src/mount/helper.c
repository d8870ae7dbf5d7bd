#include "mount/helper.h"

#include "base/log.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define HANG_MILLISECONDS 10000
#define ENDING_CHECK_MILLISECONDS 200

struct Helper {
    pid_t pid;
    int channels[CHANNEL_COUNT], guard;
    pid_t threads[CHANNEL_COUNT];
    atomic_bool stopped;
    const atomic_bool *ending;
};

static void make_pair(int *ours, int *theirs) {
    int pair[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair);
    *ours = pair[0];
    *theirs = pair[1];
}

Helper *helper_start(const char *mountpoint) {
    int channels[CHANNEL_COUNT], guard;
    Helper ours = {0};
    make_pair(&ours.guard, &guard);
    for (int i = 0; i < CHANNEL_COUNT; i++) make_pair(&ours.channels[i], &channels[i]);
    ours.pid = fork();
    if (ours.pid == 0) helper_process_run(mountpoint, channels, guard);
    close(guard);
    for (int i = 0; i < CHANNEL_COUNT; i++) close(channels[i]);
    for (int i = 0; i < CHANNEL_COUNT; i++) recv(ours.channels[i], &ours.threads[i], sizeof(pid_t), 0);
    if (ours.pid < 0)
        log_warning("cannot start the helper process; there will be no inotify events or warming");
    return g_memdup2(&ours, sizeof ours);
}

void helper_stop(Helper *helper) {
    if (!atomic_exchange(&helper->stopped, true) && helper->pid > 0) kill(helper->pid, SIGKILL);
}

void helper_free(Helper *helper) {
    helper_stop(helper);
    close(helper->guard);
    for (int i = 0; i < CHANNEL_COUNT; i++) close(helper->channels[i]);
    if (helper->pid > 0) waitpid(helper->pid, NULL, 0);
    g_free(helper);
}

static bool is_readable(int fd, int milliseconds) {
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, milliseconds)) > 0;
}

bool helper_is_alive(const Helper *helper) {
    return helper->pid > 0 && !helper->stopped && !is_readable(helper->guard, 0);
}

bool helper_made(const Helper *helper, Channel channel, fuse_req_t fuse) {
    // The kernel gives 0 for a caller outside our pid namespace, and a dead thread's id can be used again.
    pid_t caller = fuse_req_ctx(fuse)->pid;
    return caller && caller == helper->threads[channel] && !tgkill(helper->pid, caller, 0);
}

bool helper_send(Helper *helper, Channel channel, const Task *task) {
    TaskHeader header = {task->kind, task->type, task->number, task->count};
    struct iovec parts[] = {{&header, sizeof header},
                            {(char *)task->directory, strlen(task->directory) + 1},
                            {(char *)task->names, task->names_size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = G_N_ELEMENTS(parts)};
    return !helper->stopped && sendmsg(helper->channels[channel], &message, MSG_NOSIGNAL) > 0;
}

void helper_bear_with(Helper *helper, const atomic_bool *ending) {
    helper->ending = ending;
}

bool helper_await(Helper *helper, Channel channel) {
    char done;
    while (helper->ending && !*helper->ending && !helper->stopped &&
           !is_readable(helper->channels[channel], ENDING_CHECK_MILLISECONDS))
        continue;
    if (is_readable(helper->channels[channel], HANG_MILLISECONDS) &&
        recv(helper->channels[channel], &done, 1, 0) == 1)
        return true;
    if (!helper->stopped)
        log_warning("the helper process has gone; inotify events and warming stop until the next mount");
    helper_stop(helper);
    return false;
}

void helper_guard(Helper *helper, int fuse_fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fuse_fd)] = "";
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fuse_fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &fuse_fd, sizeof fuse_fd);
    sendmsg(helper->guard, &message, MSG_NOSIGNAL);
}
