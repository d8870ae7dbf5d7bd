#include "tree/diff.h"

#include "base/fold.h"
#include "base/path.h"
#include "tree/internal.h"
#include "tree/walk.h"

#include <string.h>

typedef struct {
    Tree *before, *after;
    DifferenceVisitor visit;
    void *context;
} Differ;

// Trees that share layers agree wherever the same ones take part, so nothing there need be read.
static bool have_same_versions(const Slot *a, const Slot *b) {
    const Version *x = a->top, *y = b->top;
    for (; x && y; x = x->below, y = y->below) {
        if (x->branch->layer != y->branch->layer || x->entry != y->entry || x->type != y->type) return false;
        if (!S_ISDIR(x->type)) return true;
    }
    return x == y;
}

static bool compare_entries(const Differ *differ, const TreeEntry *a, const TreeEntry *b, bool *same,
                            GError **error) {
    const struct stat *x = &a->status, *y = &b->status;
    *same = x->st_mode == y->st_mode && x->st_size == y->st_size && x->st_rdev == y->st_rdev;
    if (!*same || (!S_ISREG(x->st_mode) && !S_ISLNK(x->st_mode))) return true;
    g_auto(Content) first = {0}, second = {0};
    if (!content_take(differ->before, a->node, &first, error) ||
        !content_take(differ->after, b->node, &second, error))
        return false;
    if (S_ISREG(x->st_mode)) return content_compare(&first, &second, (uint64_t)x->st_size, same, error);
    g_autofree char *first_target = content_read_link(&first, error);
    g_autofree char *second_target = first_target ? content_read_link(&second, error) : NULL;
    *same = !g_strcmp0(first_target, second_target);
    return second_target;
}

static bool diff_directories(const Differ *differ, Node *a, Node *b, const char *path, GError **error);

static Node *directory_of(const TreeEntry *entry) {
    return entry && S_ISDIR(entry->status.st_mode) ? entry->node : NULL;
}

static bool diff_entries(const Differ *differ, const TreeEntry *a, const TreeEntry *b, const char *path,
                         bool respelled, GError **error) {
    bool same = false;
    if (a && b && !respelled && !compare_entries(differ, a, b, &same, error))
        return fail_within(error, "%s: ", path);
    if (!same && !differ->visit(differ->context,
                                &(Difference){(char)(!a   ? 'A'
                                                     : !b ? 'D'
                                                          : 'M'),
                                              path, a, b},
                                error))
        return false;
    return diff_directories(differ, directory_of(a), directory_of(b), path, error);
}

static const TreeChild *child_at(const TreeListing *listing, guint i) {
    return i < listing->children->len ? &g_array_index(listing->children, TreeChild, i) : NULL;
}

static int compare_names(const void *a, const void *b, void *tree) {
    const char *x = ((const TreeChild *)a)->name, *y = ((const TreeChild *)b)->name;
    g_autofree char *x_key = ((Tree *)tree)->options.ignore_case ? fold_name(x) : NULL;
    g_autofree char *y_key = x_key ? fold_name(y) : NULL;
    return x_key ? strcmp(x_key, y_key) : strcmp(x, y);
}

// Lists only the names that may differ in `other`, so that the rest cost no node. Either may be NULL.
static bool list_unshared(TreeListing *listing, Tree *tree, const Dir *dir, const Dir *other,
                          GError **error) {
    *listing = (TreeListing){tree, g_array_new(false, false, sizeof(TreeChild))};
    for (guint i = 0; dir && i < dir->ordered->len; i++) {
        const Slot *slot = dir->ordered->pdata[i],
                   *rival = other ? slot_find(tree, other, slot_name(slot)) : NULL;
        if (!slot->shown.layer || (rival && rival->shown.layer && have_same_versions(slot, rival))) continue;
        TreeEntry entry;
        g_autofree char *name = g_strdup(slot_name(slot));
        if (!tree_lookup(tree, dir->node, name, PACE_WAIT, &entry, error)) return false;
        if (entry.node)
            g_array_append_vals(listing->children, &(TreeChild){g_steal_pointer(&name), entry}, 1);
    }
    g_array_sort_with_data(listing->children, compare_names, tree);
    return true;
}

static bool diff_directories(const Differ *differ, Node *a, Node *b, const char *path, GError **error) {
    if (!a && !b) return true;
    g_auto(TreeListing) first = {0}, second = {0};
    const Dir *old = NULL, *new = NULL;
    if ((a && !(old = dir_get(differ->before, a, error))) ||
        (b && !(new = dir_get(differ->after, b, error))) ||
        !list_unshared(&first, differ->before, old, new, error) ||
        !list_unshared(&second, differ->after, new, old, error))
        return fail_within(error, "%s: ", path);
    for (guint i = 0, j = 0; child_at(&first, i) || child_at(&second, j);) {
        const TreeChild *x = child_at(&first, i), *y = child_at(&second, j);
        int order = !x ? 1 : !y ? -1 : compare_names(x, y, differ->after);
        g_autofree char *child = path_join(path, order < 0 ? x->name : y->name);
        if (!diff_entries(differ, order <= 0 ? &x->entry : NULL, order >= 0 ? &y->entry : NULL, child,
                          !order && strcmp(x->name, y->name) != 0, error))
            return false;
        i += order <= 0;
        j += order >= 0;
    }
    return true;
}

bool tree_diff(Tree *before, Tree *after, DifferenceVisitor visit, void *context, GError **error) {
    return diff_directories(&(Differ){before, after, visit, context}, before->root, after->root, "", error);
}
