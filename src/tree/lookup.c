#include "tree/internal.h"

#include "base/limits.h"
#include "base/path.h"

#include <string.h>

// Wine looks for this name to learn that a directory ignores case, and then stops scanning it for each miss.
#define CASE_PROBE ".ciopfs"

void lookup_hand_out(Tree *tree, Node *node, TreeEntry *entry) {
    node->lookups++;
    node_describe(tree, node, entry);
    node_release(tree, node);
}

static void refresh(Tree *tree, Slot *slot) {
    const Version *winner = slot_winner(slot);
    if (!winner || !branch_is_on_disk(winner->branch)) return;
    g_autofree char *name = g_strdup(version_name(slot, winner));
    branch_refresh(tree, winner->branch, name, 0);
    dir_settle(tree, slot->dir);
}

// The disk may be ahead of the events that have been read, so a file on it is looked at again.
static bool current_node(Tree *tree, Slot *slot, Node **node, GError **error) {
    if (slot->node) file_watch_check(tree, slot->node);
    if (slot->node) refresh(tree, slot);
    for (int tries = 0;
         (*node = slot->shown.layer ? node_of_slot(tree, slot) : NULL) == NULL && slot->shown.layer;
         tries++) {
        if (errno != ENOENT && errno != ESTALE) return fail_errno(error, "%s", slot_name(slot));
        if (tries == 3) break; // its directory has gone
        refresh(tree, slot);
    }
    return true;
}

bool lookup_node(Tree *tree, Node *parent, const char *name, Slot **slot, Node **node, GError **error) {
    Dir *dir = dir_get(tree, parent, error);
    *node = NULL;
    if (!dir) return false;
    *slot = slot_find(tree, dir, name);
    return !*slot || current_node(tree, *slot, node, error);
}

static bool lookup_plain(Tree *tree, Node *parent, const char *name, TreeEntry *entry, GError **error) {
    TREE_LOCKED(tree);
    Slot *slot;
    Node *node;
    if (!lookup_node(tree, parent, name, &slot, &node, error)) return false;
    if (!node || strcmp(name, slot_name(slot)) != 0) notice_spelling(tree, parent, name);
    if (!node && tree->options.ignore_case && !strcmp(name, CASE_PROBE)) {
        if (!tree->case_probe) tree->case_probe = node_new(tree, S_IFREG | 0444, tree->next_ino++);
        (node = tree->case_probe)->holds++;
    }
    if (node)
        lookup_hand_out(tree, node, entry);
    else
        *entry = (TreeEntry){.cacheable = !parent->dir->unwatched};
    return true;
}

bool tree_lookup(Tree *tree, Node *parent, const char *name, Pace pace, TreeEntry *entry, GError **error) {
    if (!lookup_plain(tree, parent, name, entry, error)) return false;
    if (!entry->node && strchr(name, '|') && !template_lookup(tree, parent, name, pace, entry, error))
        return false;
    return entry->node || strlen(name) <= LIMIT_NAME || fail_code(error, ENAMETOOLONG);
}

void tree_stat(Tree *tree, Node *node, TreeEntry *entry) {
    TREE_LOCKED(tree);
    if (node->dir ? node->dir->unwatched : node == tree->root) dir_get(tree, node, NULL);
    file_watch_check(tree, node);
    node_describe(tree, node, entry);
}

void tree_lookup_again(Tree *tree, Node *node, TreeEntry *entry) {
    TREE_LOCKED(tree);
    node->holds++;
    lookup_hand_out(tree, node, entry);
}

void tree_phantom(Tree *tree, mode_t mode, TreeEntry *entry) {
    TREE_LOCKED(tree);
    lookup_hand_out(tree, node_new(tree, mode, INT32_MAX), entry);
}

static guint first_at_or_after(const Dir *dir, uint64_t position) {
    guint low = 0, high = dir->ordered->len;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (((Slot *)dir->ordered->pdata[middle])->position < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool list_dots(const Node *directory, uint64_t position, TreeVisitor visit, void *context) {
    const Slot *slot = node_slot(directory);
    TreeEntry self = {.status = {.st_mode = S_IFDIR, .st_ino = directory->ino}}, parent = self;
    if (slot && slot->dir) parent.status.st_ino = slot->dir->node->ino;
    return (position >= 1 || visit(context, ".", &self, 1)) &&
           (position >= 2 || visit(context, "..", &parent, 2));
}

bool tree_list(Tree *tree, Node *directory, uint64_t position, TreeVisitor visit, void *context,
               GError **error) {
    TREE_LOCKED(tree);
    Dir *dir = dir_get(tree, directory, error);
    if (!dir) return false;
    bool room = list_dots(directory, position, visit, context);
    for (guint i = first_at_or_after(dir, position + 1); room && i < dir->ordered->len; i++) {
        Slot *slot = dir->ordered->pdata[i];
        Node *node;
        if (!current_node(tree, slot, &node, error)) return false;
        if (!node) continue;
        TreeEntry entry;
        node_describe(tree, node, &entry);
        room = visit(context, slot_name(slot), &entry, slot->position);
        node->lookups += room;
        node_release(tree, node);
    }
    return true;
}

typedef struct {
    Tree *tree;
    GPtrArray *trail; // looked-up nodes from the root down
    int hops;
} Resolver;

static Node *current(const Resolver *resolver) {
    return resolver->trail->len ? resolver->trail->pdata[resolver->trail->len - 1] : resolver->tree->root;
}

static void step_back(Resolver *resolver) {
    tree_forget(resolver->tree, g_ptr_array_steal_index(resolver->trail, resolver->trail->len - 1), 1);
}

static bool resolve(Resolver *resolver, const char *path, bool follow, GError **error) {
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    for (char **name = names; *name; name++) {
        if (!**name || !strcmp(*name, ".")) continue;
        if (!strcmp(*name, "..")) {
            if (!resolver->trail->len) return fail(error, EXDEV, "it leads out of the tree");
            step_back(resolver);
            continue;
        }
        TreeEntry entry;
        if (!tree_lookup(resolver->tree, current(resolver), *name, PACE_WAIT, &entry, error)) return false;
        if (!entry.node) return fail_code(error, ENOENT);
        g_ptr_array_add(resolver->trail, entry.node);
        if (!follow || !S_ISLNK(entry.status.st_mode)) continue;
        g_autofree char *target = tree_read_link(resolver->tree, entry.node, error);
        if (!target) return false;
        if (*target == '/') return fail(error, EXDEV, "it leads out of the tree, to %s", target);
        if (++resolver->hops > LIMIT_LINK_HOPS) return fail_code(error, ELOOP);
        step_back(resolver);
        if (!resolve(resolver, target, true, error)) return false;
    }
    return true;
}

bool tree_resolve(Tree *tree, const char *path, bool follow, TreeEntry *entry, GError **error) {
    g_autoptr(GPtrArray) trail = g_ptr_array_new();
    Resolver resolver = {.tree = tree, .trail = trail};
    bool found = resolve(&resolver, path, follow, error);
    if (found) tree_lookup_again(tree, current(&resolver), entry);
    while (trail->len) step_back(&resolver);
    return found || fail_within(error, "%s: ", path);
}

static void clear_version(void *version) {
    layer_unref(((TreeVersion *)version)->layer);
}

static void add_versions(const Slot *slot, GArray *versions) {
    for (Version *version = slot ? slot->top : NULL; version; version = version->below) {
        const Branch *marking = slot_long_marker_over(slot, version);
        if (marking && !versions->len)
            g_array_append_vals(versions, &(TreeVersion){layer_ref(marking->layer), true}, 1);
        g_array_append_vals(
            versions, &(TreeVersion){layer_ref(version->branch->layer), version->type == TYPE_MARKER}, 1);
    }
}

GArray *tree_versions(Tree *tree, const char *path, GError **error) {
    g_autofree char *directory = g_path_get_dirname(path), *name = g_path_get_basename(path);
    TreeEntry parent;
    if (!tree_resolve(tree, directory, false, &parent, error)) return NULL;
    g_autoptr(GArray) versions = g_array_new(false, false, sizeof(TreeVersion));
    g_array_set_clear_func(versions, clear_version);
    g_mutex_lock(&tree->lock);
    const Dir *dir = dir_get(tree, parent.node, error);
    if (dir) add_versions(*path ? slot_find(tree, dir, name) : tree->root_slot, versions);
    g_mutex_unlock(&tree->lock);
    tree_forget(tree, parent.node, 1);
    return dir ? g_steal_pointer(&versions) : NULL;
}
