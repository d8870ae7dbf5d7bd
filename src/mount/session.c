#include "mount/session.h"

#include "base/log.h"
#include "mount/request.h"
#include "mount/table.h"

#include <string.h>
#include <sys/sysmacros.h>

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
    g_autofree char *name =
        g_strconcat("fsname=", g_array_index(options->sources, LayerSpec, 0).location, NULL);
    fuse_opt_add_opt(&list, "subtype=" MOUNT_SUBTYPE ",default_permissions,nosuid,nodev,noatime");
    fuse_opt_add_opt_escaped(&list, name);
    if (!options->loose) fuse_opt_add_opt(&list, "ro");
    if (options->allow_other) fuse_opt_add_opt(&list, "allow_other");
    return list;
}

bool session_mount(Mount *mount, dev_t *device, GError **error) {
    const char *mountpoint = mount->options->mountpoint;
    struct fuse_lowlevel_ops ops = {0};
    reads_register(&ops);
    edits_register(&ops);
    g_autofree char *options = kernel_options(mount->options);
    struct fuse_args arguments = FUSE_ARGS_INIT(3, ((char *[]){"bundlefs", "-o", options, NULL}));
    fuse_set_log_func(log_from_libfuse);
    mount->session = fuse_session_new(&arguments, &ops, sizeof ops, mount);
    fuse_opt_free_args(&arguments);
    if (!mount->session || fuse_session_mount(mount->session, mountpoint))
        return fail(error, EPERM, "cannot mount %s; FUSE needs /dev/fuse, and either root or fusermount3",
                    mountpoint);
    struct statx root; // a stat would wait for the loop, which is not running yet
    if (statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC, 0, &root))
        return fail_errno(error, "cannot find the mount at %s", mountpoint);
    *device = makedev(root.stx_dev_major, root.stx_dev_minor);
    return true;
}

void session_unmount(Mount *mount) {
    fuse_session_unmount(mount->session);
    fuse_session_destroy(g_steal_pointer(&mount->session));
}
