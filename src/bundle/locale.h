// Folders whose subfolders are locales, and the choice among them.
#pragma once

#include "base/error.h"

// `folders` maps the path of each rule that sets `locales` to NULL for false, or else true. Returns the
// locale that a path belongs to, or NULL, and sets `merged`, if given, to the path without it.
char *locale_of(GHashTable *folders, const char *path, bool is_directory, char **merged);
// The place of a locale in a list such as "zh-CN,en", or -1. Case is ignored, and "_" matches "-".
int locale_rank(const char *list, const char *locale);
// Whether a bundle is wanted. A NULL `list` chooses every locale, and a NULL `locale` is for all.
static inline bool locale_is_chosen(const char *list, const char *locale) {
    return !list || !locale || locale_rank(list, locale) >= 0;
}
