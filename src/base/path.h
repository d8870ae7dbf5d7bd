// Paths inside a tree are relative, with single slashes; the root is "".
#pragma once

#include "base/error.h"

// Drops empty and "." components. Refuses "..", and whatever is past the limits on paths.
char *path_clean(const char *path, GError **error);
char *path_join(const char *directory, const char *name);
// The last component.
const char *path_name(const char *path);
// Without the extension of the last component. A leading dot starts none.
char *path_without_extension(const char *path);
// Whether `path` is `directory` or lies under it. Both are clean, or both absolute and canonical.
bool path_is_within(const char *path, const char *directory);
// An absolute path without symbolic links. Trailing components that cannot be resolved, such as a
// missing file or a dead mount point, are kept as written.
char *path_resolve(const char *path);

static inline bool path_is_dots(const char *name) {
    return name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2]));
}
