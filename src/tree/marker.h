// Deletion markers, as in OCI images. Names that start with ".wh." are never shown.
#pragma once

#include <stdbool.h>

#define MARKER_OPAQUE ".wh..wh..opq"
// Other names that bundlefs keeps for itself start with this.
#define MARKER_PRIVATE ".wh..wh."
// Starts the name of an unfinished copy-up.
#define MARKER_DRAFT MARKER_PRIVATE "draft."

typedef enum {
    NAME_PLAIN,
    NAME_MARKER,      // hides one name of the layers below
    NAME_LONG_MARKER, // the same, by its hash, for a name that leaves no room for the prefix
    NAME_OPAQUE,      // hides all that the layers below have in this directory
    NAME_PRIVATE,
} NameKind;

NameKind marker_classify(const char *name);
// The name that a NAME_MARKER hides.
const char *marker_subject(const char *marker);
// The marker that hides `name`.
char *marker_for(const char *name);
bool marker_is_long_for(const char *name);
