#include "tree/internal.h"

#include "base/path.h"

#include <string.h>

// A file that a bundle shows now, and the one that is about to take its place.
typedef struct {
    char *path;
    Content old, new;
} Rival;

static void rival_clear(void *item) {
    Rival *rival = item;
    g_free(rival->path);
    content_clear(&rival->old);
    content_clear(&rival->new);
}

static void collect_shown(const Dir *dir, const char *path, GArray *rivals) {
    for (guint i = 0; i < dir->ordered->len; i++) {
        const Slot *slot = dir->ordered->pdata[i];
        if (!slot->shown.layer) continue;
        g_autofree char *child = path_join(path, slot_name(slot));
        if (slot->node && slot->node->dir) {
            collect_shown(slot->node->dir, child, rivals);
        } else if (slot->shown.layer->bundle && !S_ISDIR(slot->shown.type)) {
            Rival rival = {g_steal_pointer(&child),
                           {.layer = layer_ref(slot->shown.layer), .entry = slot->shown.entry},
                           {0}};
            g_array_append_val(rivals, rival);
        }
    }
}

static const IndexEntry *entry_of(const Content *content) {
    return layer_entry(content->layer, content->entry);
}

static void find_successor(Tree *next, Rival *rival) {
    TreeEntry entry;
    if (!tree_resolve(next, rival->path, false, &entry, NULL)) return;
    if (entry.node->layer && entry.node->layer->bundle) content_take(next, entry.node, &rival->new, NULL);
    tree_forget(next, entry.node, 1);
}

// A file that cannot be read, as in a bundle that was overwritten, counts as changed.
static bool has_same_bytes(const Rival *rival) {
    const IndexEntry *old = entry_of(&rival->old), *new = entry_of(&rival->new);
    if (old == new || (old->mode & S_IFMT) != (new->mode &S_IFMT) || old->size != new->size) return false;
    if (S_ISLNK(old->mode)) {
        g_autofree char *before = content_read_link(&rival->old, NULL),
                        *after = content_read_link(&rival->new, NULL);
        return !strcmp(before, after);
    }
    bool same = old->at == new->at;
    return (!S_ISREG(old->mode) || content_compare(&rival->old, &rival->new, old->size, &same, NULL)) && same;
}

static int compare_data_order(const void *a, const void *b) {
    const Content *x = &((const Rival *)a)->old, *y = &((const Rival *)b)->old;
    if (x->layer != y->layer) return x->layer < y->layer ? -1 : 1;
    return (entry_of(x)->at > entry_of(y)->at) - (entry_of(x)->at < entry_of(y)->at);
}

static GArray *shown_files(Tree *tree) {
    GArray *rivals = g_array_new(false, false, sizeof(Rival));
    g_array_set_clear_func(rivals, rival_clear);
    TREE_LOCKED(tree);
    // A program may remember the times of a directory that the kernel has since forgotten.
    dir_load_all(tree, tree->root, !tree->has_unloaded);
    collect_shown(tree->root->dir, "", rivals);
    return rivals;
}

bool tree_swap(Tree *tree, const GPtrArray *stack, GError **error) {
    g_autoptr(GPtrArray) old_stack = tree_stack(tree); // slots point at these until they have settled
    g_autoptr(GPtrArray) lower = layer_stack_without_loose(stack);
    g_autoptr(Tree) next = tree_new_like(tree, lower, error);
    if (!next) return false;
    g_autoptr(GArray) rivals = shown_files(tree);
    g_array_sort(rivals, compare_data_order);
    g_autoptr(GHashTable) unchanged = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < rivals->len; i++) {
        Rival *rival = &g_array_index(rivals, Rival, i);
        find_successor(next, rival);
        if (rival->new.layer && has_same_bytes(rival))
            g_hash_table_insert(unchanged, (void *)entry_of(&rival->old), (void *)entry_of(&rival->new));
    }

    TREE_LOCKED(tree);
    tree->unchanged = unchanged;
    tree_anchor(tree, stack);
    slot_settle(tree, tree->root_slot);
    tree->unchanged = NULL;
    events_flush(tree, INT64_MAX);
    return true;
}
