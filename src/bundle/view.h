// A stored index as the options show it: with names changed, and the chosen locales merged.
#pragma once

#include "bundle/index.h"
#include "bundle/names.h"

typedef struct {
    NameOptions names;
    const char *locales;        // NULL shows each in its own folder
    GHashTable *locale_folders; // as locale_of takes it; needed only with `locales`
} View;

// Sets `shown` to NULL for a path that does not show.
bool view_path(const View *view, const char *stored, bool is_directory, char **shown, GError **error);
GBytes *view_index(const View *view, const Index *stored, struct timespec implied_mtime, GError **error);
