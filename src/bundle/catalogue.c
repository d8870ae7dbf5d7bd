#include "bundle/catalogue.h"

#include "base/path.h"
#include "bundle/parcel.h"

#include <string.h>

#define CATALOGUE_MAGIC "BFSCATLG"
#define CATALOGUE_VERSION 1
#define PURPOSE "catalogue"
#define BODY_TYPE "(atsa(ayb)a(ayb)aaya(uu))"

typedef struct {
    char magic[8];
    uint64_t version, blocks;
} Header;

static uint64_t count_blocks(const Manifest *manifest) {
    uint64_t blocks = 0;
    for (size_t i = 0; i < manifest->count; i++) blocks += release_file_blocks(&manifest->bundles[i]);
    return blocks;
}

// Ties the body to the list of bundles, so that an edited manifest cannot pass an encrypted bundle off
// as a clear one.
static Sha256Text digest_bundles(const Manifest *manifest) {
    g_autoptr(GByteArray) list = g_byte_array_new();
    for (const ReleaseFile *bundle = manifest->bundles; bundle < manifest->bundles + manifest->count;
         bundle++) {
        g_byte_array_append(list, bundle->sha256.bytes, SHA256_SIZE);
        g_byte_array_append(list, (const uint8_t *)&bundle->size, sizeof bundle->size);
        g_byte_array_append(list, &(uint8_t){bundle->encrypted}, 1);
    }
    Sha256 digest = sha256_of(list->data, list->len);
    return sha256_format(&digest);
}

static GVariant *encode_folders(GHashTable *folders) {
    GVariantBuilder array;
    g_variant_builder_init(&array, G_VARIANT_TYPE("a(ayb)"));
    g_autoptr(GList) paths = g_list_sort(g_hash_table_get_keys(folders), (GCompareFunc)strcmp);
    for (const GList *path = paths; path; path = path->next)
        g_variant_builder_add(&array, "(^ayb)", path->data, g_hash_table_lookup(folders, path->data) != NULL);
    return g_variant_builder_end(&array);
}

GBytes *catalogue_encode(const Catalogue *catalogue, const Manifest *manifest, const Key *key) {
    Header header = {CATALOGUE_MAGIC, CATALOGUE_VERSION, count_blocks(manifest)};
    GByteArray *bytes = g_byte_array_append(g_byte_array_new(), (const uint8_t *)&header, sizeof header);
    for (const ReleaseFile *bundle = manifest->bundles; bundle < manifest->bundles + manifest->count;
         bundle++)
        g_byte_array_append(bytes, bundle->blocks->bytes, (guint)(release_file_blocks(bundle) * SHA256_SIZE));
    g_autoptr(GVariant) body = g_variant_ref_sink(g_variant_new(
        "(@ats@a(ayb)@a(ayb)@aay@a(uu))", parcel_words(catalogue->index), digest_bundles(manifest).text,
        encode_folders(catalogue->template_folders), encode_folders(catalogue->locale_folders),
        catalogue->paths, g_variant_new_from_bytes(G_VARIANT_TYPE("a(uu)"), catalogue->references, true)));
    parcel_append(bytes, body, key, PURPOSE);
    return g_byte_array_free_to_bytes(bytes);
}

bool catalogue_attach(Manifest *manifest, GBytes *stored, GError **error) {
    size_t size;
    const Header *header = g_bytes_get_data(stored, &size);
    Sha256 digest = sha256_of(header, size);
    if (!sha256_equal(&digest, &manifest->catalogue.sha256))
        return fail(error, EIO, "damaged: its SHA-256 is not the one in the manifest");
    if (size < sizeof *header || memcmp(header->magic, CATALOGUE_MAGIC, sizeof header->magic) != 0)
        return fail(error, EIO, "not a catalogue");
    if (header->version != CATALOGUE_VERSION)
        return fail(error, ENOTSUP, "it has a newer format; upgrade bundlefs to read it");
    if (header->blocks != count_blocks(manifest) || header->blocks > (size - sizeof *header) / SHA256_SIZE)
        return fail(error, EIO, "it describes other bundles than the manifest lists");
    const Sha256 *blocks = (const Sha256 *)(header + 1);
    for (size_t i = 0; i < manifest->count; blocks += release_file_blocks(&manifest->bundles[i++]))
        manifest->bundles[i].blocks = blocks;
    manifest->stored_catalogue = g_bytes_ref(stored);
    return true;
}

static GHashTable *decode_folders(GVariantIter *array) {
    GHashTable *folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const char *stored;
    for (gboolean enabled; g_variant_iter_next(array, "(^&ayb)", &stored, &enabled);) {
        char *path = path_clean(stored, NULL);
        if (path) g_hash_table_insert(folders, path, enabled ? folders : NULL);
    }
    return folders;
}

static bool is_sound(const Catalogue *catalogue) {
    size_t size, paths = g_variant_n_children(catalogue->paths);
    const Reference *references = g_bytes_get_data(catalogue->references, &size);
    for (size_t i = 0; i < size / sizeof(Reference); i++)
        if (references[i].from >= paths || references[i].to >= paths) return false;
    return paths <= LIMIT_MEMBERS;
}

bool catalogue_decode(Catalogue *catalogue, const Manifest *manifest, const Key *key, GError **error) {
    size_t size, start = sizeof(Header) + count_blocks(manifest) * SHA256_SIZE;
    const char *stored = g_bytes_get_data(manifest->stored_catalogue, &size), *bundles;
    g_autoptr(GVariant) body = parcel_open(stored + start, size - start, BODY_TYPE, key, PURPOSE, error);
    if (!body) return fail_within(error, "%s: ", manifest->catalogue.file);
    g_autoptr(GVariant) index = NULL, references = NULL;
    g_autoptr(GVariantIter) templates = NULL, locales = NULL;
    g_variant_get(body, "(@at&sa(ayb)a(ayb)@aay@a(uu))", &index, &bundles, &templates, &locales,
                  &catalogue->paths, &references);
    catalogue->index = g_variant_get_data_as_bytes(index);
    catalogue->references = g_variant_get_data_as_bytes(references);
    catalogue->template_folders = decode_folders(templates);
    catalogue->locale_folders = decode_folders(locales);
    if (strcmp(bundles, digest_bundles(manifest).text) != 0)
        return fail(error, EIO, "%s describes other bundles than the manifest lists",
                    manifest->catalogue.file);
    return is_sound(catalogue) || fail(error, EIO, "%s is damaged", manifest->catalogue.file);
}

void catalogue_clear(Catalogue *catalogue) {
    g_bytes_unref(catalogue->index);
    g_clear_pointer(&catalogue->template_folders, g_hash_table_unref);
    g_clear_pointer(&catalogue->locale_folders, g_hash_table_unref);
    g_clear_pointer(&catalogue->paths, g_variant_unref);
    g_bytes_unref(catalogue->references);
    *catalogue = (Catalogue){0};
}
