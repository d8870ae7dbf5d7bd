#include "net/url.h"

#include <string.h>

#define PIN "#sha256="

static bool has_scheme(const char *text, const char *scheme) {
    return !g_ascii_strncasecmp(text, scheme, strlen(scheme));
}

bool url_is_s3(const char *url) {
    return has_scheme(url, "s3://");
}

bool url_detect(const char *text) {
    return has_scheme(text, "http://") || has_scheme(text, "https://") || url_is_s3(text);
}

typedef struct {
    const char *authority, *host, *path, *query, *fragment; // each ends where the next starts
} Parts;

// An S3 key is written as it is, so "?" and "#" are ordinary characters in it.
static Parts split(const char *url) {
    Parts parts = {.authority = strstr(url, "://") + strlen("://")};
    parts.path = parts.authority + strcspn(parts.authority, "/?#");
    const char *at = memrchr(parts.authority, '@', (size_t)(parts.path - parts.authority));
    parts.host = at ? at + 1 : parts.authority;
    const char *pin = url_is_s3(url) ? g_strrstr(parts.path, PIN) : strchr(parts.path, '#');
    parts.fragment = pin ? pin : parts.path + strlen(parts.path);
    parts.query = url_is_s3(url) ? parts.fragment : parts.path + strcspn(parts.path, "?#");
    return parts;
}

static char *between(const char *start, const char *end) {
    return g_strndup(start, (size_t)(end - start));
}

char *url_origin(const char *url) {
    Parts parts = split(url);
    g_autofree char *scheme = between(url, parts.authority), *host = between(parts.host, parts.path);
    g_autofree char *origin = g_strconcat(scheme, host, NULL);
    return g_ascii_strdown(origin, -1);
}

char *url_public(const char *url) {
    Parts parts = split(url);
    g_autofree char *origin = url_origin(url), *path = between(parts.path, parts.query);
    return g_strconcat(origin, path, NULL);
}

char *url_parse(const char *text, char **sha256, GError **error) {
    Parts parts = split(text);
    g_autofree char *host = between(parts.host, parts.path), *shown = url_public(text);
    const char *pattern = url_is_s3(text) ? "^[\\w.-]+$" : "^(\\[[\\w:.%]+\\]|[^\\s:\\\\]+)(:\\d+)?$";
    // What is wrong with it may be a password that was not escaped, so it is not repeated.
    if (!g_utf8_validate(host, -1, NULL) || !g_regex_match_simple(pattern, host, G_REGEX_DOLLAR_ENDONLY, 0))
        return fail_null(error, EINVAL, "the URL names no valid %s",
                         url_is_s3(text) ? "bucket"
                                         : "host; in a password, write /, ? and # as %2F, %3F and %23");
    if (*parts.fragment && !g_regex_match_simple("^" PIN "[[:xdigit:]]{64}$", parts.fragment,
                                                 G_REGEX_DOLLAR_ENDONLY | G_REGEX_RAW, 0))
        return fail_null(error, EINVAL, "%s: after # must come sha256= and 64 hexadecimal digits", shown);
    *sha256 = *parts.fragment ? g_ascii_strdown(parts.fragment + strlen(PIN), -1) : NULL;
    if (url_is_s3(text)) return g_steal_pointer(&shown);
    g_autofree char *start = between(text, parts.path), *rest = between(parts.path, parts.fragment);
    g_autofree char *escaped = g_uri_escape_string(rest, G_URI_RESERVED_CHARS_ALLOWED_IN_PATH "?%[]", false);
    return g_strconcat(start, *escaped == '/' ? "" : "/", escaped, NULL);
}

char *url_beside(const char *url, const char *path) {
    Parts parts = split(url);
    const char *slash = memrchr(parts.path, '/', (size_t)(parts.query - parts.path));
    g_autofree char *folder = between(url, slash ? slash : parts.path);
    g_autofree char *name = url_is_s3(url) ? g_strdup(path) : g_uri_escape_string(path, "/", false);
    return g_strconcat(folder, "/", name, parts.query, NULL);
}
