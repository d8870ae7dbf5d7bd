#include "bundle/manifest.h"

#include "base/limits.h"
#include "base/path.h"
#include "base/text.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define FILE_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._-/"

const char *const delivery_names[] = {
    [DELIVERY_BUILTIN] = "builtin", [DELIVERY_ON_DEMAND] = "on-demand", NULL};

static size_t mark_length(const char *text, size_t length) {
    size_t mark = strlen(BYTE_ORDER_MARK);
    return length >= mark && !memcmp(text, BYTE_ORDER_MARK, mark) ? mark : 0;
}

// A tar whose first name starts with a brace has NULs in its header.
bool manifest_detect(const void *head, size_t length) {
    const char *text = head;
    size_t start = mark_length(text, length);
    while (start < length && g_ascii_isspace(text[start])) start++;
    return start < length && text[start] == '{' && !memchr(text, 0, length);
}

bool manifest_check_size(uint64_t size, GError **error) {
    return size <= LIMIT_MANIFEST || fail(error, EFBIG, "a manifest is limited to 128 MiB");
}

Manifest *manifest_new(size_t count) {
    Manifest *manifest = g_new0(Manifest, 1);
    manifest->bundles = g_new0(ReleaseFile, count);
    manifest->count = count;
    return manifest;
}

static void file_clear(ReleaseFile *file) {
    g_free(file->name);
    g_free(file->file);
    g_free(file->locale);
}

void manifest_free(Manifest *manifest) {
    for (size_t i = 0; i < manifest->count; i++) file_clear(&manifest->bundles[i]);
    file_clear(&manifest->catalogue);
    g_bytes_unref(manifest->stored_catalogue);
    g_free(manifest->bundles);
    g_free(manifest->key_id);
    g_free(manifest);
}

static bool parse_file(json_t *object, uint64_t largest, ReleaseFile *file, GError **error) {
    const char *name, *sha256;
    json_int_t size;
    json_error_t problem;
    if (json_unpack_ex(object, &problem, 0, "{ss ss sI}", "file", &name, "sha256", &sha256, "size", &size))
        return fail(error, EIO, "%s", problem.text);
    g_autofree char *clean = path_clean(name, NULL);
    if (!*name || g_strcmp0(clean, name) != 0 || name[strspn(name, FILE_CHARACTERS)])
        return fail(error, EIO, "'%s' is not a plain name inside the release's folder", name);
    if (!sha256_parse(sha256, &file->sha256)) return fail(error, EIO, "'%s' is not a SHA-256", sha256);
    if (size <= 0) return fail(error, EIO, "its size is out of range");
    if ((uint64_t)size > largest) {
        g_autofree char *limit = text_format_size(largest);
        return fail(error, EFBIG, "it is larger than the limit of %s", limit);
    }
    file->file = g_steal_pointer(&clean);
    file->size = (uint64_t)size;
    return true;
}

static bool parse_bundle(json_t *object, ReleaseFile *bundle, GError **error) {
    const char *name, *delivery, *locale = NULL;
    int encrypted;
    json_error_t problem;
    if (json_unpack_ex(object, &problem, 0, "{ss ss sb s?s}", "name", &name, "delivery", &delivery,
                       "encrypted", &encrypted, "locale", &locale))
        return fail(error, EIO, "%s", problem.text);
    if (!g_strv_contains(delivery_names, delivery))
        return fail(error, EIO, "unknown delivery '%s'", delivery);
    bundle->name = g_strdup(name);
    bundle->locale = g_strdup(locale);
    bundle->encrypted = encrypted;
    bundle->delivery =
        strcmp(delivery, delivery_names[DELIVERY_BUILTIN]) ? DELIVERY_ON_DEMAND : DELIVERY_BUILTIN;
    return parse_file(object, LIMIT_RELEASE, bundle, error);
}

static bool parse_bundles(Manifest *manifest, const json_t *bundles, GError **error) {
    uint64_t total = 0;
    for (size_t i = 0; i < manifest->count; i++) {
        ReleaseFile *bundle = &manifest->bundles[i];
        if (!parse_bundle(json_array_get(bundles, i), bundle, error))
            return fail_within(error, "bundle %zu: ", i + 1);
        if (bundle->encrypted && !manifest->key_id)
            return fail(error, EIO, "bundle %zu is encrypted, but there is no key_id", i + 1);
        if ((total += bundle->size) > LIMIT_RELEASE)
            return fail(error, EFBIG, "its bundles are larger than the limit of 16 TiB");
    }
    return true;
}

Manifest *manifest_parse(GBytes *text, GError **error) {
    size_t length;
    const char *start = g_bytes_get_data(text, &length);
    size_t mark = mark_length(start, length);
    json_error_t problem;
    g_autoptr(json_t) root = json_loadb(start + mark, length - mark, JSON_REJECT_DUPLICATES, &problem);
    if (!root) return fail_null(error, EIO, "not a release: line %d: %s", problem.line, problem.text);
    json_t *format = json_object_get(root, "format"), *bundles = json_object_get(root, "bundles");
    if (json_integer_value(format) > MANIFEST_FORMAT)
        return fail_null(error, ENOTSUP, "it has format %lld; upgrade bundlefs to read it",
                         json_integer_value(format));
    if (json_integer_value(format) != MANIFEST_FORMAT || !json_is_array(bundles))
        return fail_null(error, EIO, "not a release: it needs \"format\" and \"bundles\"");
    g_autoptr(Manifest) manifest = manifest_new(json_array_size(bundles));
    manifest->key_id = g_strdup(json_string_value(json_object_get(root, "key_id")));
    manifest->catalogue.encrypted = manifest->key_id;
    if (!parse_file(json_object_get(root, "catalogue"), LIMIT_INDEX, &manifest->catalogue, error))
        return fail_within_null(error, "catalogue: ");
    return parse_bundles(manifest, bundles, error) ? g_steal_pointer(&manifest) : NULL;
}

static json_t *format_file(const ReleaseFile *file) {
    json_t *object =
        json_pack("{so* ss ss sI}", "name", file->name ? text_to_json(file->name) : NULL, "file", file->file,
                  "sha256", sha256_format(&file->sha256).text, "size", (json_int_t)file->size);
    if (file->name)
        json_object_update_new(object, json_pack("{ss sb so*}", "delivery", delivery_names[file->delivery],
                                                 "encrypted", file->encrypted, "locale",
                                                 file->locale ? text_to_json(file->locale) : NULL));
    return object;
}

char *manifest_format(const Manifest *manifest) {
    json_t *bundles = json_array();
    for (size_t i = 0; i < manifest->count; i++)
        json_array_append_new(bundles, format_file(&manifest->bundles[i]));
    g_autoptr(json_t) root =
        json_pack("{si ss* so so}", "format", MANIFEST_FORMAT, "key_id", manifest->key_id, "catalogue",
                  format_file(&manifest->catalogue), "bundles", bundles);
    g_autofree char *text = json_dumps(root, JSON_INDENT(1));
    return g_strconcat(text, "\n", NULL);
}
