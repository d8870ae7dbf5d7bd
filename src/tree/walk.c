#include "tree/walk.h"

#include "base/path.h"

#include <string.h>

static bool collect(void *children, const char *name, const TreeEntry *entry, uint64_t next G_GNUC_UNUSED) {
    if (entry->node) g_array_append_vals(children, &(TreeChild){g_strdup(name), *entry}, 1);
    return true;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const TreeChild *)a)->name, ((const TreeChild *)b)->name);
}

bool tree_listing_read(TreeListing *listing, Tree *tree, Node *directory, GError **error) {
    *listing = (TreeListing){tree, g_array_new(false, false, sizeof(TreeChild))};
    if (!tree_list(tree, directory, 0, collect, listing->children, error)) return false;
    g_array_sort(listing->children, compare_names);
    return true;
}

void tree_listing_clear(TreeListing *listing) {
    for (guint i = 0; listing->children && i < listing->children->len; i++) {
        TreeChild *child = &g_array_index(listing->children, TreeChild, i);
        tree_forget(listing->tree, child->entry.node, 1);
        g_free(child->name);
    }
    g_clear_pointer(&listing->children, g_array_unref);
}

bool tree_walk(Tree *tree, Node *directory, const char *path, TreeWalker visit, void *context,
               GError **error) {
    g_auto(TreeListing) listing = {0};
    if (!tree_listing_read(&listing, tree, directory, error))
        return fail_within(error, "%s: ", *path ? path : ".");
    for (guint i = 0; i < listing.children->len; i++) {
        const TreeChild *child = &g_array_index(listing.children, TreeChild, i);
        g_autofree char *child_path = path_join(path, child->name);
        if (!visit(context, child_path, &child->entry, error) ||
            (S_ISDIR(child->entry.status.st_mode) &&
             !tree_walk(tree, child->entry.node, child_path, visit, context, error)))
            return false;
    }
    return true;
}
