#include "build/glob.h"

#include <string.h>

#define REST_OF_CHARACTER "[\\x80-\\xbf]*+"

// Returns the closing bracket, or NULL if there is none.
static const char *append_class(GString *regex, const char *open) {
    bool negated = open[1] == '!' || open[1] == '^';
    const char *first = open + 1 + negated, *close = *first ? strchr(first + 1, ']') : NULL;
    if (!close) return NULL;
    g_string_append(regex, negated ? "[^/" : "[");
    for (; first < close; first++)
        g_string_append_printf(regex, *first == '-' ? "%c" : "\\x%02x", (unsigned char)*first);
    g_string_append(regex, "]" REST_OF_CHARACTER);
    return close;
}

GRegex *glob_compile(const char *pattern, GError **error) {
    g_autoptr(GString) regex = g_string_new(*pattern ? "^" : "^.*");
    int braces = 0;
    for (const char *next = pattern; *next; next++) {
        if (g_str_has_prefix(next, "**")) {
            next += strspn(next, "*") - 1;
            g_string_append(regex, next[1] == '/' ? "(?:.*/)?" : ".*");
            next += next[1] == '/';
        } else if (*next == '*' || *next == '?') {
            g_string_append(regex, *next == '*' ? "[^/]*" : "[^/]" REST_OF_CHARACTER);
        } else if (*next == '[') {
            if (!(next = append_class(regex, next))) return fail_null(error, EINVAL, "a [ is not closed");
        } else if (*next == '{' || (braces && strchr(",}", *next))) {
            braces += (*next == '{') - (*next == '}');
            g_string_append(regex, *next == '{' ? "(?:" : *next == ',' ? "|" : ")");
        } else {
            g_string_append_printf(regex, "\\x%02x", (unsigned char)*next);
        }
    }
    if (braces) return fail_null(error, EINVAL, "a { is not closed");
    g_string_append(regex, "(?:/|\\z)");
    GRegex *glob = g_regex_new(regex->str, G_REGEX_RAW | G_REGEX_DOTALL | G_REGEX_OPTIMIZE, 0, NULL);
    return glob ? glob : fail_null(error, EINVAL, "it is too long, or a range in [] is out of order");
}
