#include "build/prune.h"

#include "base/path.h"
#include "bundle/trailer.h"
#include "source/file.h"

#include <unistd.h>

typedef struct {
    const Index *index;
    const Inventory *inventory;
    const char *bundle;
} Search;

static bool stays_clear(void *context, uint32_t entry, const char *path, GError **error) {
    const Search *search = context;
    return S_ISDIR(search->index->entries[entry].mode) ||
           !asset_setting(inventory_nearest(search->inventory, path), SETTING_ENCRYPT) ||
           fail(error, EEXIST, "%s holds '%s' in clear", search->bundle, path);
}

static bool check_gives_nothing_away(Store *store, const char *path, const Inventory *inventory,
                                     GError **error) {
    g_autoptr(Source) file = file_source_open(store, path, NULL);
    g_autoptr(GBytes) bytes = NULL;
    g_auto(Index) index = {0};
    if (!file || !trailer_read(file, &bytes, NULL) || !bytes || !index_open(&index, bytes, false, NULL))
        return fail(error, EEXIST, "%s cannot be read, and may hold in clear what is now encrypted", path);
    return index_walk(&index, stays_clear, &(Search){&index, inventory, path}, error);
}

bool prune_output(const Output *output, const Manifest *manifest, const Plan *plan, bool remove,
                  unsigned *count, GError **error) {
    g_autoptr(GHashTable) stale = output_list_stale(output, manifest, error);
    if (!stale) return false;
    *count = g_hash_table_size(stale);
    g_autoptr(Store) store = !remove && plan->encrypted ? store_new(&(StoreOptions){0}) : NULL;
    g_autofree char *folder = path_resolve(output_folder(output));
    g_autofree const char **names = (const char **)g_hash_table_get_keys_as_array(stale, NULL);
    for (const char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(folder, *name, NULL);
        if (remove && unlink(path)) return fail_errno(error, "cannot remove %s", path);
        if (store && g_str_has_suffix(path, OUTPUT_CLEAR) &&
            !check_gives_nothing_away(store, path, plan->inventory, error))
            return fail_within(error,
                               "the release is built, but its folder is not safe to upload until you build "
                               "with --prune, which deletes earlier releases: ");
    }
    return true;
}
