#include "tree/census.h"

#include "tree/internal.h"
#include "tree/marker.h"
#include "tree/walk.h"

#include <string.h>

typedef struct {
    Tree *tree;
    CensusVisitor visit;
    void *context;
    GString *path; // only room, which grows; the path ends at its terminator
} Census;

// Makes the path that of a name in the directory whose path has `length` bytes.
static const char *name_child(const Census *census, size_t length, const char *name) {
    size_t size = strlen(name) + 1;
    if (census->path->len <= length + size) g_string_set_size(census->path, length + 1 + size);
    if (length) census->path->str[length++] = '/';
    memcpy(census->path->str + length, name, size);
    return census->path->str;
}

static void count_members(const Census *census, const Bundle *bundle, uint32_t directory) {
    const Index *index = &bundle->index;
    size_t length = strlen(census->path->str);
    for (uint32_t i = (uint32_t)index->entries[directory].at,
                  end = i + (uint32_t)index->entries[directory].size;
         i < end; i++) {
        const IndexEntry *member = &index->entries[i];
        if (marker_classify(index_name(index, i)) != NAME_PLAIN) continue;
        bool link = S_ISLNK(member->mode);
        CensusEntry entry = {name_child(census, length, index_name(index, i)),
                             link ? index->strings + member->at : NULL,
                             link ? S_IFLNK | 0777 : member->mode,
                             link || S_ISREG(member->mode) ? member->size : 0,
                             index_mtime(member),
                             bundle,
                             i};
        census->visit(census->context, &entry);
        if (S_ISDIR(member->mode)) count_members(census, bundle, i);
    }
}

// Ignoring case merges names within one bundle, and a layer's prefix lies above its index's root.
static bool is_one_bundles(Tree *tree, const Node *directory) {
    TREE_LOCKED(tree);
    return directory->layer->bundle && !node_slot(directory)->top->below && !tree->options.ignore_case &&
           (directory->entry != INDEX_ROOT || !*directory->layer->prefix);
}

static bool count_children(const Census *census, Node *directory, GError **error) {
    if (is_one_bundles(census->tree, directory)) {
        count_members(census, directory->layer->bundle, directory->entry);
        return true;
    }
    size_t length = strlen(census->path->str);
    g_auto(TreeListing) listing = {0};
    if (!tree_listing_read(&listing, census->tree, directory, error))
        return fail_within(error, "%s: ", length ? census->path->str : ".");
    for (guint i = 0; i < listing.children->len; i++) {
        const TreeChild *child = &g_array_index(listing.children, TreeChild, i);
        const struct stat *status = &child->entry.status;
        Node *node = child->entry.node;
        const char *path = name_child(census, length, child->name);
        g_autofree char *target = S_ISLNK(status->st_mode) ? tree_read_link(census->tree, node, error) : NULL;
        if (S_ISLNK(status->st_mode) && !target) return fail_within(error, "%s: ", path);
        const Bundle *bundle = node->layer->bundle;
        CensusEntry entry = {path,
                             target,
                             status->st_mode,
                             S_ISDIR(status->st_mode) ? 0 : (uint64_t)status->st_size,
                             status->st_mtim,
                             bundle,
                             node->entry,
                             bundle ? NULL : node};
        census->visit(census->context, &entry);
        if (S_ISDIR(status->st_mode) && !count_children(census, node, error)) return false;
    }
    return true;
}

bool census_take(Tree *tree, CensusVisitor visit, void *context, GError **error) {
    g_autoptr(GString) room = g_string_new("");
    return count_children(&(Census){tree, visit, context, room}, tree_root(tree), error);
}
