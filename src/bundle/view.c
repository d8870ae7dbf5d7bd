#include "bundle/view.h"

#include "bundle/index_builder.h"
#include "bundle/locale.h"

// A file for all locales gives way to that of any chosen one.
#define RANK_OF_ALL G_MAXINT

typedef struct {
    char *path;
    uint32_t entry;
    int rank;
} Shown;

typedef struct {
    const View *view;
    const Index *index;
    GArray *shown;
} Walk;

static bool show(const View *view, const char *stored, bool is_directory, Shown *shown, GError **error) {
    g_autofree char *merged = NULL;
    g_autofree char *locale =
        view->locales ? locale_of(view->locale_folders, stored, is_directory, &merged) : NULL;
    shown->rank = locale ? locale_rank(view->locales, locale) : RANK_OF_ALL;
    return shown->rank < 0 ||
           names_to_path(&view->names, merged ? merged : stored, g_utf8_validate(stored, -1, NULL),
                         &shown->path, error) ||
           fail_within(error, "member '%s': ", stored);
}

bool view_path(const View *view, const char *stored, bool is_directory, char **shown, GError **error) {
    Shown result = {0};
    bool ok = show(view, stored, is_directory, &result, error);
    *shown = result.path;
    return ok;
}

static bool collect(void *context, uint32_t entry, const char *stored, GError **error) {
    const Walk *walk = context;
    Shown shown = {.entry = entry};
    if (!show(walk->view, stored, S_ISDIR(walk->index->entries[entry].mode), &shown, error)) return false;
    if (shown.path) g_array_append_val(walk->shown, shown);
    return true;
}

static void shown_clear(void *shown) {
    g_free(((Shown *)shown)->path);
}

static int compare_winner_last(const void *a, const void *b) {
    const Shown *x = a, *y = b;
    return (x->rank < y->rank) - (x->rank > y->rank);
}

GBytes *view_index(const View *view, const Index *stored, struct timespec implied_mtime, GError **error) {
    if (!names_are_changed(&view->names) && !view->locales) return g_bytes_ref(stored->bytes);
    g_autoptr(GArray) all = g_array_new(false, false, sizeof(Shown));
    g_array_set_clear_func(all, shown_clear);
    if (!index_walk(stored, collect, &(Walk){view, stored, all}, error)) return NULL;
    g_array_sort(all, compare_winner_last); // stable, so parents stay first
    g_autoptr(IndexBuilder) builder = index_builder_new(implied_mtime, stored->digests);
    for (guint i = 0; i < all->len; i++) {
        const Shown *shown = &g_array_index(all, Shown, i);
        if (!index_builder_add_entry(builder, stored, shown->entry, shown->path, 0, error))
            return fail_within_null(error, "member '%s': ", shown->path);
    }
    g_autoptr(GBytes) frames = index_frames(stored);
    return index_builder_finish(builder, *stored->header, frames);
}
