#include "mount/isolation.h"

#include "base/io.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>

static bool write_setting(const char *path, const char *text, GError **error) {
    g_auto(Fd) fd = open(path, O_WRONLY | O_CLOEXEC);
    return (fd >= 0 && io_write(fd, text, strlen(text))) || fail_errno(error, "cannot write %s", path);
}

static bool enter_user_namespace(GError **error) {
    g_autofree char *users = g_strdup_printf("%u %u 1", geteuid(), geteuid());
    g_autofree char *groups = g_strdup_printf("%u %u 1", getegid(), getegid());
    return (!unshare(CLONE_NEWUSER | CLONE_NEWNS) || fail_errno(error, "cannot make a user namespace")) &&
           write_setting("/proc/self/setgroups", "deny", error) &&
           write_setting("/proc/self/uid_map", users, error) &&
           write_setting("/proc/self/gid_map", groups, error);
}

// Mounts still come in from outside, but none goes out.
static bool stop_sharing_mounts(GError **error) {
    return !mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) ||
           fail_errno(error, "cannot mount in a new namespace");
}

bool isolation_enter(GError **error) {
    return (!unshare(CLONE_NEWNS) || enter_user_namespace(error)) && stop_sharing_mounts(error);
}

static bool mount_once(GError **error) {
    g_auto(Fd) device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    g_autofree char *options =
        g_strdup_printf("fd=%d,rootmode=40000,user_id=%u,group_id=%u", device, geteuid(), getegid());
    return (device >= 0 && !mount("trial", "/dev", "fuse", MS_NOSUID | MS_NODEV, options)) ||
           fail_errno(error, "cannot mount FUSE");
}

static bool mount_isolated(GError **error) {
    return isolation_enter(error) && mount_once(error);
}

static bool mount_with_own_rights(GError **error) {
    return (!unshare(CLONE_NEWNS) || fail_errno(error, "no CAP_SYS_ADMIN")) && stop_sharing_mounts(error) &&
           mount_once(error);
}

static bool in_child(bool (*trial)(GError **), GError **error) {
    int report[2];
    pid_t child = pipe2(report, O_CLOEXEC) ? -1 : fork();
    if (child < 0) return fail_errno(error, "cannot start a process");
    if (!child) {
        GError *cause = NULL;
        if (!trial(&cause)) io_write(report[1], cause->message, strlen(cause->message));
        _exit(cause != NULL);
    }
    close(report[1]);
    g_auto(Fd) answer = report[0];
    char cause[256] = "";
    int status = -1;
    bool explained = read(answer, cause, sizeof cause - 1) > 0;
    waitpid(child, &status, 0);
    return status == 0 ||
           fail(error, EPERM, "%s", explained ? cause : "a system call filter ended the trial");
}

bool isolation_try_mount(bool isolated, GError **error) {
    return in_child(isolated ? mount_isolated : mount_with_own_rights, error);
}
