// Patterns for paths from the root: * ? [a-z] {a,b} within a name, and ** across names. A pattern that
// matches a folder matches all that is in it.
#pragma once

#include "base/error.h"

GRegex *glob_compile(const char *pattern, GError **error);

static inline bool glob_matches(const GRegex *glob, const char *path) {
    return g_regex_match(glob, path, 0, NULL);
}
