#include "mount/diagnosis.h"

#include "base/io.h"
#include "mount/isolation.h"
#include "mount/table.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>

#define DEVICE_FIX                                                                                           \
    "Docker or Podman: --device /dev/fuse. Kubernetes: a FUSE device plugin, or "                            \
    "securityContext.privileged: true"
// A watch for each directory of a large game's loose files.
#define ENOUGH_WATCHES 16384

bool diagnose_device(GError **error) {
    g_auto(Fd) fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd >= 0) return true;
    if (errno == ENOENT || errno == ENODEV || errno == ENXIO)
        return fail(error, ENODEV, "there is no /dev/fuse. On a host: modprobe fuse. " DEVICE_FIX);
    if (errno == EACCES)
        return fail(
            error, EACCES,
            "this user has no permission to open /dev/fuse. On the host: give it mode 0666, as udev does. "
            "Docker or Podman: --group-add its group. Kubernetes: securityContext.supplementalGroups");
    return fail(error, EPERM, "the container may not open /dev/fuse (%s). " DEVICE_FIX, g_strerror(errno));
}

static bool fusermount_can_mount(void) {
    g_autofree char *program = g_find_program_in_path("fusermount3");
    struct stat status;
    struct statvfs filesystem;
    return program && geteuid() != 0 && !stat(program, &status) && status.st_uid == 0 &&
           status.st_mode & S_ISUID && !statvfs(program, &filesystem) && !(filesystem.f_flag & ST_NOSUID) &&
           prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0 && prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN, 0, 0, 0) == 1;
}

bool diagnose_privilege(GError **error) {
    g_autoptr(GError) cause = NULL;
    return isolation_try_mount(false, &cause) || fusermount_can_mount() ||
           fail(error, EPERM,
                "this process may not mount (%s), and no set-uid fusermount3 can do it instead. Use "
                "`bundlefs run`, which needs neither. On a host: install fuse3. Docker or Podman: --cap-add "
                "SYS_ADMIN, and under AppArmor --security-opt apparmor=unconfined. Kubernetes: "
                "securityContext.capabilities.add: [SYS_ADMIN]",
                cause->message);
}

bool diagnose_namespaces(GError **error) {
    g_autoptr(GError) cause = NULL;
    if (isolation_try_mount(true, &cause)) return true;
    if (geteuid() == 0 && strstr(cause->message, "uid_map"))
        return fail(error, EPERM,
                    "root without CAP_SETFCAP cannot keep its id in a user namespace. Docker or Podman: "
                    "--user 1000, or --cap-add SETFCAP. Kubernetes: securityContext.runAsUser: 1000");
    return fail(error, EPERM,
                "user namespaces are forbidden (%s). On a host: see the sysctls user.max_user_namespaces and "
                "kernel.apparmor_restrict_unprivileged_userns. Docker: --security-opt seccomp=unconfined "
                "--security-opt apparmor=unconfined. Podman: its default seccomp profile. Kubernetes: "
                "securityContext.seccompProfile.type: Unconfined",
                cause->message);
}

static char *read_text(const char *path) {
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

bool diagnose_allow_other(GError **error) {
    g_autofree char *settings = read_text("/etc/fuse.conf");
    return geteuid() == 0 ||
           g_regex_match_simple("^\\s*user_allow_other\\s*$", settings, G_REGEX_MULTILINE | G_REGEX_RAW, 0) ||
           isolation_try_mount(false, NULL) ||
           fail(error, EPERM,
                "--allow-other needs the line user_allow_other in /etc/fuse.conf. Add it, on the host or in "
                "the image, or mount as root. Docker or Podman: --user 0. Kubernetes: "
                "securityContext.runAsUser: 0");
}

bool diagnose_propagation(const char *path, GError **error) {
    return table_is_shared(path) ||
           fail(error, EXDEV,
                "%s has private propagation, so other containers would not see a mount there. Docker or "
                "Podman: give its volume :rshared here, and :rslave in the others. Kubernetes: "
                "mountPropagation: Bidirectional here, and HostToContainer in the others",
                path);
}

bool diagnose_inotify(GError **error) {
    g_auto(Fd) instance = inotify_init1(IN_CLOEXEC);
    g_autofree char *watches = read_text("/proc/sys/fs/inotify/max_user_watches");
    const char *setting = instance < 0 ? "max_user_instances" : NULL;
    if (!setting && (inotify_add_watch(instance, "/", IN_ATTRIB) < 0
                         ? errno == ENOSPC
                         : *watches && strtol(watches, NULL, 10) < ENOUGH_WATCHES))
        setting = "max_user_watches";
    return !setting || fail(error, ENOSPC,
                            "the inotify limit is low or used up, so direct edits would raise no events. "
                            "Raise the sysctl fs.inotify.%s on the host, or on the Kubernetes node; Docker "
                            "and Podman cannot set it for one container",
                            setting);
}

bool diagnose_mount(bool allow_other, GError **error) {
    return diagnose_device(error) && diagnose_privilege(error) &&
           (!allow_other || diagnose_allow_other(error));
}
