#include "mount/client.h"

#include "base/io.h"
#include "base/limits.h"
#include "base/path.h"
#include "mount/wire.h"

#include <string.h>

MountRecord *client_find(const char *path, char **inner, GError **error) {
    g_autofree char *bare = g_strdup(path);
    for (size_t length = strlen(bare); length > 1 && bare[length - 1] == '/';) bare[--length] = 0;
    g_autofree char *parent = g_path_get_dirname(bare), *name = g_path_get_basename(bare);
    g_autofree char *resolved_parent = path_resolve(parent);
    g_autofree char *unfollowed = g_canonicalize_filename(name, resolved_parent);
    MountRecord *record = table_find(unfollowed, inner);
    g_autofree char *followed = record ? NULL : path_resolve(path);
    if (!record) record = table_find(followed, inner);
    return record ? record : fail_null(error, ENOENT, "%s is not on a bundlefs mount", path);
}

MountRecord *client_find_mountpoint(const char *path, GError **error) {
    g_autofree char *inner = NULL;
    g_autoptr(MountRecord) record = client_find(path, &inner, error);
    if (record && strcmp(inner, record->root) != 0)
        return fail_null(error, EINVAL, "%s is not a mount point; it lies inside %s", path,
                         record->mountpoint);
    return g_steal_pointer(&record);
}

int client_connect(const MountRecord *record, pid_t *pid, GError **error) {
    struct sockaddr_un address;
    socklen_t size = wire_address(record->device, &address);
    g_auto(Fd) fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct ucred daemon;
    bool connected = !connect(fd, (struct sockaddr *)&address, size),
         dead = !connected && table_is_dead(record);
    // That waited for a daemon that was still starting.
    if (!connected && !dead) connected = !connect(fd, (struct sockaddr *)&address, size);
    if (!connected || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){sizeof daemon}))
        error_set(error, ENOTCONN,
                  dead ? "%s: the daemon has died; mount again, or unmount"
                       : "%s: the daemon is in another network namespace; run this there",
                  record->mountpoint);
    else if (daemon.uid != record->owner && daemon.uid != geteuid() && daemon.uid != 0)
        error_set(error, EPERM, "%s: another user's process holds the control socket", record->mountpoint);
    else if (!pid || (*pid = daemon.pid) >= 0)
        return g_steal_fd(&fd);
    return -1;
}

bool client_call(const MountRecord *record, const char *const *request, RowHandler row, void *context,
                 GError **error) {
    size_t size = 0;
    for (const char *const *field = request; *field; field++) size += strlen(*field) + 1;
    if (size > LIMIT_CONTROL_REQUEST)
        return fail(error, E2BIG,
                    "the paths are longer than the limit of 4 MiB; name their folder, or fewer at a time");
    g_auto(Fd) fd = client_connect(record, NULL, error);
    if (fd < 0) return false;
    wire_send(fd, request); // a refusal may already be waiting
    for (;;) {
        g_auto(GStrv) reply = wire_receive(fd);
        if (!reply) return fail(error, ECONNRESET, "%s: the mount has ended", record->mountpoint);
        if (!strcmp(reply[0], "ok")) return true;
        if (!strcmp(reply[0], "error") && g_strv_length(reply) == 3)
            return fail(error, (int)strtol(reply[1], NULL, 10), "%s", reply[2]);
        if (row) row(context, reply + 1);
    }
}
