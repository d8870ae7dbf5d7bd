// How the names stored in an archive become paths.
#pragma once

#include "base/error.h"

typedef struct {
    const char *encoding; // of names that are not known to be UTF-8; NULL keeps their bytes
    bool backslash_paths;
    unsigned strip_components;
} NameOptions;

static inline bool names_are_changed(const NameOptions *options) {
    return options->encoding || options->backslash_paths || options->strip_components;
}

bool names_check_encoding(const char *encoding, GError **error);
char *names_decode(const NameOptions *options, const char *stored, bool is_utf8, GError **error);
// Sets `path` to a clean path, or to NULL when stripping leaves nothing.
bool names_to_path(const NameOptions *options, const char *stored, bool is_utf8, char **path, GError **error);
