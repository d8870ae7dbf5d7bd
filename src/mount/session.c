#include "mount/session.h"

#include "base/log.h"
#include "mount/diagnosis.h"
#include "mount/request.h"
#include "mount/table.h"

#include <linux/major.h>
#include <string.h>
#include <sys/sysmacros.h>

#define FUSE_MINOR 229

bool session_prepare(const char *mountpoint, GError **error) {
    for (;;) {
        g_autoptr(MountRecord) record = table_find(mountpoint, NULL);
        if (!record || strcmp(record->mountpoint, mountpoint) != 0) break;
        if (!table_is_dead(record))
            return fail(error, EBUSY,
                        "%s is already mounted; unmount it first, or add to it with `bundlefs layers`",
                        mountpoint);
        if (!table_unmount(mountpoint, true, error)) return false;
    }
    return !g_mkdir_with_parents(mountpoint, 0777) ||
           fail_errno(error, "cannot use %s as the mount point", mountpoint);
}

static G_GNUC_PRINTF(2, 0) void log_from_libfuse(enum fuse_log_level level, const char *format,
                                                 va_list arguments) {
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    log_write((int)level, "%s", g_strchomp(message));
}

static char *kernel_options(const MountOptions *options) {
    char *list = NULL;
    g_autofree char *label = layer_spec_label(&g_array_index(options->sources, LayerSpec, 0));
    g_autofree char *name = g_strconcat("fsname=", label, NULL);
    fuse_opt_add_opt(&list, "subtype=" MOUNT_SUBTYPE ",default_permissions,nosuid,nodev,noatime");
    fuse_opt_add_opt_escaped(&list, name);
    if (!options->loose) fuse_opt_add_opt(&list, "ro");
    if (options->allow_other) fuse_opt_add_opt(&list, "allow_other");
    if (options->noexec) fuse_opt_add_opt(&list, "noexec");
    if (options->auto_unmount && !options->allow_other) fuse_opt_add_opt(&list, "auto_unmount");
    return list;
}

// Linux 6.16 and later say which connection a descriptor belongs to.
static bool identify_inherited(int fd, dev_t *device, GError **error) {
    static const char key[] = "fuse_connection:";
    struct stat status;
    if (fstat(fd, &status) || !S_ISCHR(status.st_mode) || status.st_rdev != makedev(MISC_MAJOR, FUSE_MINOR))
        return fail(error, EBADF,
                    "/dev/fd/%d is not an open /dev/fuse; the caller must pass one that it has mounted", fd);
    g_autofree char *path = g_strdup_printf("/proc/self/fdinfo/%d", fd), *text = NULL;
    const char *line = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, key) : NULL;
    *device = line ? makedev(0, (unsigned)strtoul(line + strlen(key), NULL, 10)) : 0;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return true;
}

static bool fail_to_mount(const MountOptions *options, GError **error) {
    if (diagnose_mount(options->allow_other, error))
        error_set(error, EPERM,
                  "the kernel or fusermount3 refused; the mount point must be a directory that this user may "
                  "write to");
    return fail_within(error, "cannot mount %s: ", options->mountpoint);
}

bool session_mount(Mount *mount, GError **error) {
    const char *mountpoint = mount->options->mountpoint;
    int inherited = mount->options->inherited_fd;
    if (inherited && !identify_inherited(inherited, &mount->device, error)) return false;
    struct fuse_lowlevel_ops ops = {0};
    reads_register(&ops);
    edits_register(&ops);
    g_autofree char *options = kernel_options(mount->options);
    struct fuse_args arguments = FUSE_ARGS_INIT(3, ((char *[]){"bundlefs", "-o", options, NULL}));
    fuse_set_log_func(log_from_libfuse);
    mount->session = fuse_session_new(&arguments, &ops, sizeof ops, mount);
    fuse_opt_free_args(&arguments);
    if (!mount->session || fuse_session_mount(mount->session, mountpoint))
        return fail_to_mount(mount->options, error);
    if (inherited) return true;
    struct statx root; // a stat would wait for the loop, which is not running yet
    if (statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC, 0, &root))
        return fail_errno(error, "cannot find the mount at %s", mountpoint);
    mount->device = makedev(root.stx_dev_major, root.stx_dev_minor);
    return true;
}

void session_unmount(Mount *mount) {
    fuse_session_unmount(mount->session);
    fuse_session_destroy(g_steal_pointer(&mount->session));
}
