#include "tree/marker.h"

#include "base/limits.h"

#include <glib.h>
#include <string.h>

#define PREFIX ".wh."
#define LONG_PREFIX MARKER_PRIVATE "sha256."

NameKind marker_classify(const char *name) {
    if (*name != '.' || !g_str_has_prefix(name, PREFIX)) return NAME_PLAIN;
    if (!g_str_has_prefix(name, MARKER_PRIVATE)) return NAME_MARKER;
    if (!strcmp(name, MARKER_OPAQUE)) return NAME_OPAQUE;
    return g_str_has_prefix(name, LONG_PREFIX) ? NAME_LONG_MARKER : NAME_PRIVATE;
}

const char *marker_subject(const char *marker) {
    return marker + strlen(PREFIX);
}

bool marker_is_long_for(const char *name) {
    return strlen(name) + strlen(PREFIX) > LIMIT_NAME;
}

char *marker_for(const char *name) {
    if (!marker_is_long_for(name)) return g_strconcat(PREFIX, name, NULL);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, name, -1);
    return g_strconcat(LONG_PREFIX, hash, NULL);
}
