#include "bundle/versions.h"

#include "base/draft.h"
#include "base/text.h"

#include <string.h>

#define VERSIONS_FORMAT 1
#define VERSIONS_KEPT 8

static const char *const kind_names[VERSION_KINDS] = {"release", "packed", "archive"};

static Sha256Text name_of(const void *data, size_t length) {
    Sha256 digest = sha256_of(data, length);
    return sha256_format(&digest);
}

Sha256Text versions_name(const char *url) {
    return name_of(url, strlen(url));
}

static bool parse_version(json_t *object, UrlVersion *version) {
    const char *kind, *name, *validator, *sha256;
    json_int_t size;
    Sha256 digest;
    if (json_unpack(object, "{ss ss sI ss ss}", "kind", &kind, "name", &name, "size", &size, "validator",
                    &validator, "sha256", &sha256) ||
        !sha256_parse(name, &digest) || size < 0)
        return false;
    *version = (UrlVersion){.name = sha256_format(&digest), .size = (uint64_t)size};
    while (version->kind < VERSION_KINDS && strcmp(kind, kind_names[version->kind]) != 0) version->kind++;
    g_strlcpy(version->validator, validator, sizeof version->validator);
    g_strlcpy(version->sha256.text, sha256, sizeof version->sha256.text);
    return version->kind < VERSION_KINDS;
}

static json_t *format_version(const UrlVersion *version) {
    return json_pack("{ss ss sI so ss}", "kind", kind_names[version->kind], "name", version->name.text,
                     "size", (json_int_t)version->size, "validator", text_to_json(version->validator),
                     "sha256", version->sha256.text);
}

GArray *versions_load(DiskCache *cache, const char *url) {
    g_autofree char *path = disk_cache_path(cache, "versions", versions_name(url).text);
    g_autoptr(json_t) list = json_load_file(path, 0, NULL);
    GArray *versions = g_array_new(false, false, sizeof(UrlVersion));
    if (json_integer_value(json_object_get(list, "format")) != VERSIONS_FORMAT) return versions;
    size_t i;
    json_t *object;
    json_array_foreach(json_object_get(list, "versions"), i, object) {
        UrlVersion version;
        if (parse_version(object, &version)) g_array_append_val(versions, version);
    }
    return versions;
}

static GBytes *load(const char *path) {
    char *text;
    size_t size;
    return g_file_get_contents(path, &text, &size, NULL) ? g_bytes_new_take(text, size) : NULL;
}

static bool keep(DiskCache *cache, const char *kind, const char *name, GBytes *bytes, GError **error) {
    g_autofree char *path = disk_cache_path(cache, kind, name);
    g_autoptr(GBytes) old = load(path);
    size_t size;
    const void *data = g_bytes_get_data(bytes, &size);
    disk_cache_note_use(cache, name);
    if (old && g_bytes_equal(old, bytes)) return true;
    if (!disk_cache_prepare(path, error) || !draft_write_file(path, 0644, data, size, false, error))
        return false;
    disk_cache_has_grown(cache, size + (size_t)getpagesize());
    return true;
}

bool versions_add(DiskCache *cache, const char *url, const UrlVersion *version, GError **error) {
    g_autoptr(GArray) known = versions_load(cache, url);
    json_t *versions = json_pack("[o]", format_version(version));
    for (guint i = 0; i < known->len && json_array_size(versions) < VERSIONS_KEPT; i++) {
        const UrlVersion *older = &g_array_index(known, UrlVersion, i);
        if (strcmp(older->name.text, version->name.text) != 0)
            json_array_append_new(versions, format_version(older));
    }
    g_autoptr(json_t) list = json_pack("{si so}", "format", VERSIONS_FORMAT, "versions", versions);
    g_autofree char *text = json_dumps(list, JSON_INDENT(1));
    g_autoptr(GBytes) bytes = g_bytes_new_static(text, strlen(text));
    return keep(cache, "versions", versions_name(url).text, bytes, error);
}

GBytes *versions_load_manifest(DiskCache *cache, const char *name) {
    g_autofree char *path = disk_cache_path(cache, "manifests", name);
    g_autoptr(GBytes) text = load(path);
    if (!text || strcmp(name_of(g_bytes_get_data(text, NULL), g_bytes_get_size(text)).text, name) != 0)
        return NULL;
    disk_cache_note_use(cache, name);
    return g_steal_pointer(&text);
}

bool versions_keep_manifest(DiskCache *cache, const char *name, GBytes *text, GError **error) {
    return keep(cache, "manifests", name, text, error);
}
