#include "cli/process.h"

#include "base/io.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#define SIGNAL_STATUS_BASE 128

// All but those of job control, which must stop this process along with the rest of its group.
static sigset_t supervised_signals(void) {
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    return signals;
}

void process_block_signals(sigset_t *before) {
    sigset_t signals = supervised_signals();
    sigprocmask(SIG_BLOCK, &signals, before);
}

// A terminal sends these to its whole foreground group, so the child has had its own.
static bool came_from_terminal(const siginfo_t *info, pid_t child) {
    return info->si_code == SI_KERNEL && getpgid(child) == getpgrp() &&
           (info->si_signo == SIGINT || info->si_signo == SIGQUIT || info->si_signo == SIGWINCH);
}

int process_supervise(pid_t child) {
    sigset_t signals = supervised_signals();
    for (;;) {
        int status;
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == child) return status;
        siginfo_t info;
        if (sigwaitinfo(&signals, &info) > 0 && info.si_signo != SIGCHLD && !came_from_terminal(&info, child))
            kill(child, info.si_signo);
    }
}

void process_exit_like(int status) {
    if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, WTERMSIG(status));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    _exit(SIGNAL_STATUS_BASE + WTERMSIG(status)); // a container's first process is immune to its own signals
}

void process_follow_parent(pid_t parent, int signal) {
    prctl(PR_SET_PDEATHSIG, signal);
    if (getppid() != parent) raise(signal);
}

bool process_shelter_from_init(GError **error) {
    if (getpid() != 1) return true;
    sigset_t before;
    process_block_signals(&before);
    pid_t child = fork();
    if (child > 0) process_exit_like(process_supervise(child));
    if (child < 0) return fail_errno(error, "cannot start a process");
    sigprocmask(SIG_SETMASK, &before, NULL);
    return true;
}

void process_announce_ready(void) {
    static const char message[] = "READY=1";
    const char *name = g_getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!name || g_strlcpy(address.sun_path, name, sizeof address.sun_path) >= sizeof address.sun_path)
        return;
    if (*name == '@') address.sun_path[0] = 0;
    g_auto(Fd) fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(fd, message, strlen(message), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(name)));
}
