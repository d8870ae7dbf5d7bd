#include "bundle/names.h"

#include "base/path.h"

#include <string.h>

static char *convert(const char *text, const char *encoding) {
    return g_convert(text, -1, "UTF-8", encoding, NULL, NULL, NULL);
}

bool names_check_encoding(const char *encoding, GError **error) {
    g_autofree char *slash = convert("/", encoding);
    return !g_strcmp0(slash, "/") ||
           fail(error, EINVAL, "'%s' is not an encoding for file names; `iconv -l` lists them", encoding);
}

char *names_decode(const NameOptions *options, const char *stored, bool is_utf8, GError **error) {
    if (!options->encoding || is_utf8) return g_strdup(stored);
    g_autofree char *converted = convert(stored, options->encoding);
    if (!converted) return fail_null(error, EILSEQ, "the name is not valid %s", options->encoding);
    // Strict Shift-JIS has a yen sign and an overline where Windows, which wrote the name, has these.
    GString *name = g_string_new(converted);
    for (const char *const *ascii = (const char *const[]){"\\", "~", NULL}; *ascii; ascii++) {
        g_autofree char *stand_in = strstr(stored, *ascii) ? convert(*ascii, options->encoding) : NULL;
        if (stand_in) g_string_replace(name, stand_in, *ascii, 0);
    }
    return g_string_free(name, false);
}

bool names_to_path(const NameOptions *options, const char *stored, bool is_utf8, char **path,
                   GError **error) {
    g_autofree char *name = names_decode(options, stored, is_utf8, error);
    if (!name) return false;
    if (options->backslash_paths) g_strdelimit(name, "\\", '/');
    *path = path_clean(name, error);
    if (!*path || !options->strip_components) return *path;
    // As in GNU tar, a leading "." counts as a component.
    const char *rest = name + strspn(name, "/");
    for (unsigned i = 0; i < options->strip_components && *rest; i++) {
        rest += strcspn(rest, "/");
        rest += strspn(rest, "/");
    }
    g_free(*path);
    *path = *rest ? path_clean(rest, error) : NULL;
    return true;
}
