#include "build/report.h"

#include "base/draft.h"
#include "base/text.h"
#include "bundle/writer.h"

#include <fcntl.h>

#define EMBED(name, file)                                                                                    \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" file "\"\n.byte 0\n.popsection");                  \
    extern const char name[] __attribute__((visibility("hidden"))) // NOLINT(bugprone-macro-parentheses)
EMBED(report_page, "src/build/report.html");
EMBED(report_script, "src/build/report.js");

static json_t *describe_bundle(const Group *group) {
    return json_pack("{so ss so* sb sI sI}", "name", text_to_json(group->label), "delivery",
                     delivery_names[group->delivery], "locale",
                     group->locale ? text_to_json(group->locale) : NULL, "encrypted", group->encrypted,
                     "size", (json_int_t)group->size, "stored", (json_int_t)group->stored_size);
}

// `places` gives each included file's place in the page's list.
static json_t *describe_file(const Asset *asset, guint bundle, const guint *places) {
    json_t *uses = asset->targets ? json_array() : NULL;
    for (guint i = 0; uses && i < asset->targets->len; i++)
        json_array_append_new(uses, json_integer(places[((Asset *)asset->targets->pdata[i])->number]));
    return json_pack("{so sI si si so* so*}", "path", text_to_json(asset->path), "size",
                     (json_int_t)asset->status.st_size, "bundle", (int)bundle, "line",
                     (int)asset->decision->by[SETTING_PACK]->lines[SETTING_PACK], "referrer",
                     asset->referrer ? json_integer(places[asset->referrer->number]) : NULL, "uses", uses);
}

static json_t *describe_unused(const GPtrArray *assets) {
    json_t *unused = json_array();
    for (guint i = 0; i < assets->len; i++) {
        const Asset *asset = assets->pdata[i];
        if (!asset->included && !asset->left_out && !asset_is_folder(asset))
            json_array_append_new(unused, json_pack("{so sI}", "path", text_to_json(asset->path), "size",
                                                    (json_int_t)asset->status.st_size));
    }
    return unused;
}

// Only a file that shares its size can be a duplicate, so only those are read and given a `digest`.
static bool add_digests(const Plan *plan, json_t *files, const guint *places, GError **error) {
    const GPtrArray *assets = plan->inventory->assets;
    g_autoptr(GHashTable) sizes = g_hash_table_new(g_int64_hash, g_int64_equal); // true where shared
    for (guint i = 0; i < assets->len; i++) {
        Asset *asset = assets->pdata[i];
        off_t *size = &asset->status.st_size;
        if (asset->group && *size)
            g_hash_table_insert(sizes, size, g_hash_table_contains(sizes, size) ? size : NULL);
    }
    for (guint i = 0; i < assets->len; i++) {
        const Asset *asset = assets->pdata[i];
        if (!asset->group || !S_ISREG(asset->status.st_mode) ||
            !g_hash_table_lookup(sizes, &asset->status.st_size))
            continue;
        g_auto(Fd) fd = openat(plan->inventory->root_fd, asset->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        Digest digest;
        if (fd < 0) return fail_errno(error, "%s: cannot read", asset->path);
        if (!bundle_writer_digest(fd, (uint64_t)asset->status.st_size, &digest, error))
            return fail_within(error, "%s: ", asset->path);
        json_object_set_new(
            json_array_get(files, places[i]), "digest",
            json_sprintf("%016" G_GINT64_MODIFIER "x%016" G_GINT64_MODIFIER "x", digest.high, digest.low));
    }
    return true;
}

static json_t *describe(const Plan *plan, GError **error) {
    g_autofree guint *places = g_new0(guint, plan->inventory->assets->len);
    g_autoptr(json_t) bundles = json_array(), files = json_array();
    for (guint i = 0, place = 0; i < plan->groups->len; i++) {
        const Group *group = plan->groups->pdata[i];
        for (guint j = 0; j < group->files->len; j++)
            places[((Asset *)group->files->pdata[j])->number] = place++;
    }
    for (guint i = 0; i < plan->groups->len; i++) {
        const Group *group = plan->groups->pdata[i];
        json_array_append_new(bundles, describe_bundle(group));
        for (guint j = 0; j < group->files->len; j++)
            json_array_append_new(files, describe_file(group->files->pdata[j], i, places));
    }
    if (!add_digests(plan, files, places, error)) return NULL;
    g_autofree char *rules = g_path_get_basename(plan->inventory->rules->name);
    g_autofree char *title = g_path_get_basename(plan->inventory->rules->root);
    return json_pack("{so so sO sO so}", "title", text_to_json(title), "rules", text_to_json(rules),
                     "bundles", bundles, "files", files, "unused", describe_unused(plan->inventory->assets));
}

bool report_write(const Plan *plan, const char *path, GError **error) {
    g_autoptr(json_t) facts = describe(plan, error);
    if (!facts) return false;
    g_autofree char *json = json_dumps(facts, JSON_COMPACT);
    g_autoptr(GString) page = g_string_new(report_page);
    g_string_append(page, "<script id=\"facts\" type=\"application/json\">");
    // Without a "<", no name can end the element.
    for (const char *next = json; *next; next++) {
        if (*next == '<')
            g_string_append(page, "\\u003c");
        else
            g_string_append_c(page, *next);
    }
    g_string_append_printf(page, "</script>\n<script>\n%s</script>\n", report_script);
    return draft_write_file(path, 0666, page->str, page->len, false, error);
}
