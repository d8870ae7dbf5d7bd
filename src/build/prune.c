#include "build/prune.h"

#include "base/log.h"
#include "base/path.h"
#include "bundle/trailer.h"
#include "source/file.h"

#include <unistd.h>

typedef struct {
    const Index *index;
    const Inventory *inventory;
} Search;

// Fails, with no error, at the first file that the rules now encrypt.
static bool stays_clear(void *context, uint32_t entry, const char *path, GError **error G_GNUC_UNUSED) {
    const Search *search = context;
    return S_ISDIR(search->index->entries[entry].mode) ||
           !asset_setting(inventory_nearest(search->inventory, path), SETTING_ENCRYPT);
}

// A bundle that cannot be read is taken to.
static bool gives_away(Store *store, const char *path, const Inventory *inventory) {
    g_autoptr(Source) file = file_source_open(store, path, NULL);
    g_autoptr(GBytes) bytes = NULL;
    g_auto(Index) index = {0};
    return !(file && trailer_read(file, &bytes, NULL) && bytes && index_open(&index, bytes, false, NULL) &&
             index_walk(&index, stays_clear, &(Search){&index, inventory}, NULL));
}

// Earlier catalogues name those bundles' files too. They come first, in case the build is killed.
static void keep_only_exposed(GPtrArray *paths, const Inventory *inventory) {
    g_autoptr(Store) store = store_new(&(StoreOptions){0});
    g_autoptr(GPtrArray) catalogues = g_ptr_array_new_with_free_func(g_free), bundles = g_ptr_array_new();
    while (paths->len) {
        char *path = g_ptr_array_steal_index_fast(paths, 0);
        if (g_str_has_suffix(path, OUTPUT_CATALOGUE))
            g_ptr_array_add(catalogues, path);
        else if (g_str_has_suffix(path, OUTPUT_CLEAR) && gives_away(store, path, inventory))
            g_ptr_array_add(bundles, path);
        else
            g_free(path);
    }
    if (!bundles->len) return;
    log_note("removing bundles of earlier releases that hold, in clear, what is now encrypted: %u",
             bundles->len);
    g_ptr_array_extend_and_steal(paths, g_steal_pointer(&catalogues));
    g_ptr_array_extend_and_steal(paths, g_steal_pointer(&bundles));
}

bool prune_output(const Output *output, const Manifest *manifest, const Plan *plan, bool all, unsigned *count,
                  GError **error) {
    g_autoptr(GHashTable) stale = output_list_stale(output, manifest, error);
    if (!stale) return false;
    *count = g_hash_table_size(stale);
    if (!all && !plan->encrypted) return true;
    g_autofree char *folder = path_resolve(output_folder(output));
    g_autofree const char **names = (const char **)g_hash_table_get_keys_as_array(stale, NULL);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (const char **name = names; *name; name++)
        g_ptr_array_add(paths, g_build_filename(folder, *name, NULL));
    if (!all) {
        keep_only_exposed(paths, plan->inventory);
        *count -= paths->len;
    }
    for (guint i = 0; i < paths->len; i++)
        if (unlink(paths->pdata[i])) return fail_errno(error, "cannot remove %s", (char *)paths->pdata[i]);
    return true;
}
