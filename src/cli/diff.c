#include "tree/diff.h"
#include "bundle/locale.h"
#include "bundle/release.h"
#include "cli/output.h"
#include "cli/sources.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct {
    json_t *files, *bundles;
    uint64_t download[2]; // by Delivery
} Comparison;

// A release's folder stands for its manifest here, since comparing the folders tells nothing.
static bool open_side(Sources *side, const Invocation *invocation, int place, GError **error) {
    g_autofree char *manifest = g_build_filename(invocation->arguments[place], MANIFEST_NAME, NULL);
    char *source = g_file_test(manifest, G_FILE_TEST_IS_REGULAR) ? manifest : invocation->arguments[place];
    Invocation alone = *invocation;
    alone.arguments = &source;
    return sources_open(side, &alone, 1, false, error);
}

static const Manifest *manifest_of(const Sources *side) {
    const Bundle *bundle = side->stack->len ? ((Layer *)side->stack->pdata[0])->bundle : NULL;
    return bundle && bundle->release ? release_manifest(bundle->release) : NULL;
}

static bool add_file(void *context, const Difference *difference, GError **error) {
    (void)error;
    const TreeEntry *before = difference->before, *after = difference->after;
    if ((before && !S_ISDIR(before->status.st_mode)) || (after && !S_ISDIR(after->status.st_mode)))
        json_array_append_new(
            ((Comparison *)context)->files,
            json_pack("{ss# so}", "change", &difference->kind, 1, "path", text_to_json(difference->path)));
    return true;
}

static char *title_of(const ReleaseFile *bundle) {
    return g_strdup_printf("%s (%s%s%s%s)", bundle->name, delivery_names[bundle->delivery],
                           bundle->encrypted ? ", encrypted" : "", bundle->locale ? ", locale " : "",
                           bundle->locale ? bundle->locale : "");
}

static void add_bundle(Comparison *comparison, const char *change, const ReleaseFile *bundle) {
    g_autofree char *title = title_of(bundle);
    json_array_append_new(comparison->bundles,
                          json_pack("{ss ss ss ss sI}", "change", change, "name", bundle->name, "title",
                                    title, "file", bundle->file, "size", (json_int_t)bundle->size));
}

static void compare_bundles(Comparison *comparison, const Manifest *old, const Manifest *new,
                            const char *locales) {
    g_autoptr(GHashTable) by_title = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) held = g_hash_table_new(g_str_hash, g_str_equal);
    for (ReleaseFile *bundle = old->bundles; bundle < old->bundles + old->count; bundle++) {
        if (!locale_is_chosen(locales, bundle->locale)) continue;
        g_hash_table_insert(by_title, title_of(bundle), bundle);
        g_hash_table_add(held, bundle->file);
    }
    for (const ReleaseFile *bundle = new->bundles; bundle < new->bundles + new->count; bundle++) {
        if (!locale_is_chosen(locales, bundle->locale)) continue;
        g_autofree char *title = title_of(bundle);
        const ReleaseFile *before = g_hash_table_lookup(by_title, title);
        if (!before || !sha256_equal(&before->sha256, &bundle->sha256))
            add_bundle(comparison, before ? "M" : "A", bundle);
        if (!g_hash_table_contains(held, bundle->file))
            comparison->download[bundle->delivery] += bundle->size;
        g_hash_table_remove(by_title, title);
    }
    for (const ReleaseFile *bundle = old->bundles; bundle < old->bundles + old->count; bundle++) {
        g_autofree char *title = title_of(bundle);
        if (g_hash_table_contains(by_title, title)) add_bundle(comparison, "D", bundle);
    }
    if (!sha256_equal(&old->catalogue.sha256, &new->catalogue.sha256))
        comparison->download[DELIVERY_BUILTIN] += new->catalogue.size;
}

static void print_rows(const json_t *rows, const char *kind, const char *name_key) {
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i), *size = json_object_get(row, "size");
        g_autofree char *before =
            g_strdup_printf("%s%s ", kind, json_string_value(json_object_get(row, "change")));
        g_autofree char *amount = size ? text_format_size((uint64_t)json_integer_value(size)) : NULL;
        g_autofree char *after = g_strconcat(size ? ", " : "", amount, NULL);
        output_path(before, json_string_value(json_object_get(row, name_key)), after);
    }
}

static bool run(const Invocation *invocation, GError **error) {
    g_auto(Sources) old = {0};
    g_auto(Sources) new = {0};
    g_autoptr(json_t) files = json_array(), bundles = json_array();
    Comparison comparison = {files, bundles};
    if (!open_side(&old, invocation, 0, error) || !open_side(&new, invocation, 1, error) ||
        !tree_diff(old.tree, new.tree, add_file, &comparison, error))
        return false;
    bool releases = manifest_of(&old) && manifest_of(&new);
    if (releases)
        compare_bundles(&comparison, manifest_of(&old), manifest_of(&new), invocation->sources.locales);
    uint64_t builtin = comparison.download[DELIVERY_BUILTIN],
             on_demand = comparison.download[DELIVERY_ON_DEMAND];
    if (((JsonSettings *)invocation->settings)->json) {
        output_json(releases ? json_pack("{sO sO s{sI sI}}", "files", files, "bundles", bundles, "download",
                                         "builtin", (json_int_t)builtin, "on-demand", (json_int_t)on_demand)
                             : json_pack("{sO}", "files", files));
        return true;
    }
    print_rows(files, "", "path");
    print_rows(bundles, "bundle ", "title");
    g_autofree char *total = text_format_size(builtin + on_demand), *later = text_format_size(on_demand);
    if (releases)
        printf("download: %" PRIu64 " bytes (%s), of which %s on demand\n", builtin + on_demand, total,
               later);
    return true;
}

const Command diff_command = {
    "diff",
    "OLD NEW",
    "List the files and bundles that differ, and what a client must download",
    2,
    2,
    .takes_sources = true,
    .options = json_options,
    .settings_size = sizeof(JsonSettings),
    .run = run,
};
