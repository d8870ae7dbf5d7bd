#include "base/draft.h"

#include <fcntl.h>
#include <stdio.h>

char *draft_temporary_name(const char *prefix) {
    return g_strdup_printf("%s%08x%08x", prefix, g_random_int(), g_random_int());
}

bool draft_open(Draft *draft, int dir_fd, const char *prefix, mode_t mode) {
    draft->fd = openat(dir_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (draft->fd >= 0 || errno != EOPNOTSUPP) return draft->fd >= 0;
    if (draft->dir_fd < 0) draft->dir_fd = fcntl(dir_fd, F_DUPFD_CLOEXEC, 0);
    draft->temporary_name = draft_temporary_name(prefix);
    draft->fd = openat(draft->dir_fd, draft->temporary_name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    return draft->fd >= 0;
}

bool draft_link(Draft *draft, int dir_fd, const char *name) {
    if (!draft->temporary_name)
        return !linkat(AT_FDCWD, fd_path(draft->fd).text, dir_fd, name, AT_SYMLINK_FOLLOW);
    // NFS has links but no RENAME_NOREPLACE; FAT has it the other way round.
    if (renameat2(draft->dir_fd, draft->temporary_name, dir_fd, name, RENAME_NOREPLACE)) {
        if (errno != EINVAL || linkat(draft->dir_fd, draft->temporary_name, dir_fd, name, 0)) return false;
        unlinkat(draft->dir_fd, draft->temporary_name, 0);
    }
    g_clear_pointer(&draft->temporary_name, g_free);
    return true;
}

bool draft_open_for(Draft *draft, const char *path, mode_t mode, GError **error) {
    g_autofree char *directory = g_path_get_dirname(path);
    draft->dir_fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (draft->dir_fd >= 0 && draft_open(draft, draft->dir_fd, DRAFT_PREFIX, mode)) ||
           fail_errno(error, "cannot create %s", path);
}

bool draft_replace(Draft *draft, const char *path, bool durable, GError **error) {
    if (durable && fsync(draft->fd)) return fail_errno(error, "cannot write %s", path);
    if (!draft->temporary_name) {
        g_autofree char *name = draft_temporary_name(DRAFT_PREFIX);
        if (!draft_link(draft, draft->dir_fd, name)) return fail_errno(error, "cannot create %s", path);
        draft->temporary_name = g_steal_pointer(&name);
    }
    if (renameat(draft->dir_fd, draft->temporary_name, AT_FDCWD, path))
        return fail_errno(error, "cannot replace %s", path);
    g_clear_pointer(&draft->temporary_name, g_free);
    return !durable || !fsync(draft->dir_fd) || fail_errno(error, "cannot write %s", path);
}

bool draft_write_file(const char *path, mode_t mode, const void *data, size_t length, bool durable,
                      GError **error) {
    g_auto(Draft) draft = DRAFT_INIT;
    return draft_open_for(&draft, path, mode, error) &&
           (io_write(draft.fd, data, length) || fail_errno(error, "cannot write %s", path)) &&
           draft_replace(&draft, path, durable, error);
}

void draft_clear(Draft *draft) {
    if (draft->temporary_name) unlinkat(draft->dir_fd, draft->temporary_name, 0);
    g_free(draft->temporary_name);
    if (draft->fd >= 0) close(draft->fd);
    if (draft->dir_fd >= 0) close(draft->dir_fd);
    *draft = (Draft)DRAFT_INIT;
}
