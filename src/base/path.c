#include "base/path.h"

#include "base/limits.h"

#include <stdlib.h>
#include <string.h>

char *path_clean(const char *path, GError **error) {
    g_autofree char *clean = g_malloc(strlen(path) + 1);
    size_t used = 0;
    int depth = 0;
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = (size_t)(strchrnul(path, '/') - path);
        if (length == 0 || (length == 1 && path[0] == '.')) continue;
        if (length == 2 && path[0] == '.' && path[1] == '.')
            return fail_null(error, EINVAL, "the path contains '..'");
        if (length > LIMIT_NAME)
            return fail_null(error, ENAMETOOLONG, "a name is longer than the limit of %d bytes", LIMIT_NAME);
        if (++depth > LIMIT_DEPTH)
            return fail_null(error, ENAMETOOLONG, "the path is deeper than the limit of %d", LIMIT_DEPTH);
        if (used) clean[used++] = '/';
        memcpy(clean + used, path, length);
        used += length;
    }
    if (used > LIMIT_PATH)
        return fail_null(error, ENAMETOOLONG, "the path is longer than the limit of %d bytes", LIMIT_PATH);
    clean[used] = 0;
    return g_steal_pointer(&clean);
}

char *path_join(const char *directory, const char *name) {
    return g_strconcat(directory, *directory && *name ? "/" : "", name, NULL);
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_without_extension(const char *path) {
    const char *name = path_name(path), *dot = strrchr(name, '.');
    return dot && dot != name ? g_strndup(path, (size_t)(dot - path)) : g_strdup(path);
}

bool path_is_within(const char *path, const char *directory) {
    size_t length = strlen(directory);
    if (length == 0 || !strcmp(directory, "/")) return true;
    return !strncmp(path, directory, length) && (!path[length] || path[length] == '/');
}

char *path_resolve(const char *path) {
    char *resolved = realpath(path, NULL);
    if (resolved) return resolved;
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    g_autofree char *parent = g_path_get_dirname(absolute);
    g_autofree char *name = g_path_get_basename(absolute);
    g_autofree char *resolved_parent = path_resolve(parent);
    return g_build_filename(resolved_parent, name, NULL);
}
