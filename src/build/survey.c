#include "build/survey.h"

#include "bundle/catalogue.h"
#include "bundle/writer.h"

typedef struct {
    IndexBuilder *builder;
    GArray *frames;
    const Index *part;
    uint64_t data_size, stored_size; // of the bundles before it
} Merge;

// A folder's time follows from the names in it, as programs that cache listings expect.
static bool add_folders(IndexBuilder *builder, const GPtrArray *assets, GError **error) {
    g_autofree uint64_t *listings = g_new0(uint64_t, assets->len);
    for (guint i = 1; i < assets->len; i++) {
        const Asset *asset = assets->pdata[i];
        if (asset->included) listings[asset->parent->number] += hash_bytes(asset->path, strlen(asset->path));
    }
    for (guint i = 0; i < assets->len; i++) {
        const Asset *asset = assets->pdata[i];
        Member folder = {
            .path = asset->path, .mode = S_IFDIR | 0755, .mtime = bundle_writer_time_of(listings[i])};
        if (asset->included && asset_is_folder(asset) && !index_builder_add(builder, &folder, error))
            return false;
    }
    return true;
}

static bool add_entry(void *context, uint32_t entry, const char *path, GError **error) {
    const Merge *merge = context;
    return S_ISDIR(merge->part->entries[entry].mode) ||
           index_builder_add_entry(merge->builder, merge->part, entry, path, merge->data_size, error);
}

static bool add_bundle(Merge *merge, GBytes *bytes, const ReleaseFile *bundle, GError **error) {
    g_auto(Index) part = {0};
    merge->part = &part;
    bool added = index_open(&part, bytes, false, error) && index_walk(&part, add_entry, merge, error);
    merge->part = NULL;
    if (!added) return false;
    g_autoptr(GBytes) table = index_frames(&part);
    const Frame *frames = g_bytes_get_data(table, NULL);
    for (size_t i = 0; i < g_bytes_get_size(table) / sizeof(Frame); i++) {
        Frame frame = frames[i];
        frame.start += merge->data_size;
        frame.stored_at += merge->stored_size;
        g_array_append_val(merge->frames, frame);
    }
    merge->data_size += part.header->data_size;
    merge->stored_size += bundle->size;
    return true;
}

static GBytes *merge_indexes(const Plan *plan, const Manifest *manifest, GBytes *const *indexes,
                             GError **error) {
    g_autoptr(IndexBuilder) builder = index_builder_new(bundle_writer_time_of(0), true);
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(Frame));
    Merge merge = {builder, frames};
    if (!add_folders(builder, plan->inventory->assets, error)) return NULL;
    for (size_t i = 0; i < manifest->count; i++)
        if (!add_bundle(&merge, indexes[i], &manifest->bundles[i], error)) return NULL;
    g_autoptr(GBytes) table = g_bytes_new_static(frames->data, frames->len * sizeof(Frame));
    return index_builder_finish(
        builder,
        (IndexHeader){.codec = CODEC_ZSTD, .data_size = merge.data_size, .archive_end = merge.data_size},
        table);
}

// `places` holds one more than each asset's place among `paths`, or 0.
static uint32_t place_of(const Asset *asset, uint32_t *places, GPtrArray *paths) {
    if (!places[asset->number]) {
        g_ptr_array_add(paths, (char *)asset->path);
        places[asset->number] = paths->len;
    }
    return places[asset->number] - 1;
}

static void add_graph(Catalogue *catalogue, const GPtrArray *assets) {
    g_autofree uint32_t *places = g_new0(uint32_t, assets->len);
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    GByteArray *references = g_byte_array_new();
    for (guint i = 0; i < assets->len; i++) {
        const Asset *asset = assets->pdata[i];
        for (guint j = 0; asset->targets && j < asset->targets->len; j++) {
            Reference reference = {.from = place_of(asset, places, paths)};
            reference.to = place_of(asset->targets->pdata[j], places, paths);
            g_byte_array_append(references, (const uint8_t *)&reference, sizeof reference);
        }
    }
    catalogue->paths =
        g_variant_ref_sink(g_variant_new_bytestring_array((const char *const *)paths->pdata, paths->len));
    catalogue->references = g_byte_array_free_to_bytes(references);
}

GBytes *survey_catalogue(const Plan *plan, const Manifest *manifest, GBytes *const *indexes, const Key *key,
                         GError **error) {
    const Rules *rules = plan->inventory->rules;
    g_auto(Catalogue) catalogue = {.index = merge_indexes(plan, manifest, indexes, error),
                                   .template_folders = g_hash_table_ref(rules->template_folders),
                                   .locale_folders = g_hash_table_ref(rules->locale_folders)};
    if (!catalogue.index) return NULL;
    add_graph(&catalogue, plan->inventory->assets);
    return catalogue_encode(&catalogue, manifest, key);
}
