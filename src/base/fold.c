#include "base/fold.h"

#include <glib.h>

char *fold_name(const char *name) {
    if (g_str_is_ascii(name) || !g_utf8_validate(name, -1, NULL)) return g_ascii_strdown(name, -1);
    // Unicode's canonical caseless match: folding can undo a normalisation, and depends on one.
    g_autofree char *decomposed = g_utf8_normalize(name, -1, G_NORMALIZE_NFD);
    g_autofree char *folded = g_utf8_casefold(decomposed, -1);
    return g_utf8_normalize(folded, -1, G_NORMALIZE_NFD);
}
