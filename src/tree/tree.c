#include "tree/internal.h"

#include "base/clock.h"

#include <sys/inotify.h>

#define ROOT_INO 1
// Names that take some milliseconds to list, and about what each adds to a directory's size on disk.
#define HUGE_DIRECTORY 10000L
#define BYTES_PER_NAME 16
// Far fewer than would overflow the inotify queue.
#define MOST_ENDED_WATCHES 1024

void tree_anchor(Tree *tree, const GPtrArray *stack) {
    Slot *root = tree->root_slot;
    g_autoptr(GHashTable) unused = g_hash_table_new(NULL, NULL);
    for (Version *version = root->top; version; version = version->below)
        g_hash_table_insert(unused, version->branch->layer, version);
    root->top = root->bottom = NULL;
    g_clear_pointer(&tree->stack, g_ptr_array_unref);
    tree->stack = layer_stack_new();
    for (guint i = 0; i < stack->len; i++) {
        Layer *layer = stack->pdata[i];
        Version *version = g_hash_table_lookup(unused, layer);
        g_hash_table_remove(unused, layer);
        if (!version) {
            version = g_new(Version, 1);
            *version = (Version){
                .branch = branch_new_anchor(layer, tree->next_ino), .entry = INDEX_ROOT, .type = S_IFDIR};
            tree->next_ino += layer->bundle ? layer->bundle->index.count : 0;
            roots_update(tree, layer, true);
        }
        version->branch->order = stack->len - 1 - i;
        slot_insert(root, version);
        g_ptr_array_add(tree->stack, layer_ref(layer));
    }
    g_autoptr(GList) dropped = g_hash_table_get_values(unused);
    for (const GList *link = dropped; link; link = link->next) {
        roots_update(tree, ((Version *)link->data)->branch->layer, false);
        version_free(link->data);
    }
}

static bool has_huge_root(const GPtrArray *stack) {
    for (guint i = 0; i < stack->len; i++) {
        const Layer *layer = stack->pdata[i];
        struct stat status;
        if (layer->bundle
                ? layer_entry(layer, INDEX_ROOT)->size > HUGE_DIRECTORY
                : !fstat(layer->root_fd, &status) && status.st_size > HUGE_DIRECTORY * BYTES_PER_NAME)
            return true;
    }
    return false;
}

Tree *tree_new(Store *store, const GPtrArray *stack, const TreeOptions *options, GError **error) {
    if (!stack->len) return fail_null(error, ENOENT, "no source is left; is --strip-components too large?");
    g_autoptr(Tree) tree = g_new0(Tree, 1);
    Layer *top = stack->pdata[stack->len - 1];
    tree->store = store;
    tree->options = *options;
    tree->uid = geteuid();
    tree->gid = getegid();
    tree->loose = top->loose && options->listener ? top : NULL;
    tree->next_ino = ROOT_INO + 1;
    tree->moved_inos = g_hash_table_new(NULL, NULL);
    tree->loose_files = g_hash_table_new(NULL, NULL);
    tree->watches = g_hash_table_new(NULL, NULL);
    tree->file_watches = g_hash_table_new(NULL, NULL);
    tree->roots = roots_new();
    tree->spellings = notice_spellings_new();
    tree->expansions_by_name = g_hash_table_new(g_str_hash, g_str_equal);
    tree->inotify = options->listener ? inotify_init1(IN_NONBLOCK | IN_CLOEXEC) : -1;
    tree->in_step_at = clock_read(CLOCK_REALTIME_COARSE);
    tree->root_slot = slot_new(NULL, "");
    tree->root_slot->shown.ino = ROOT_INO;
    if (tree->loose && !(tree->unsynced = unsynced_new(tree, error))) return NULL;

    tree_anchor(tree, stack);
    slot_accept(tree, tree->root_slot);
    if (!(tree->root = node_of_slot(tree, tree->root_slot)))
        return fail_errno_null(error, "%s", top->location);
    tree->root->lookups = 1;
    // Listing the root now brings its faults to the user's terminal, but a mount should not wait long for
    // that.
    bool waits_for_use = options->listener && has_huge_root(stack);
    return waits_for_use || dir_get(tree, tree->root, error) ? g_steal_pointer(&tree) : NULL;
}

Tree *tree_new_like(const Tree *tree, const GPtrArray *stack, GError **error) {
    return tree_new(tree->store, stack, &(TreeOptions){.ignore_case = tree->options.ignore_case}, error);
}

void tree_free(Tree *tree) {
    g_clear_pointer(&tree->unsynced, unsynced_free);
    tree->closing = true;
    events_flush(tree, INT64_MAX);
    while (tree->expansions.length) template_free(tree, tree->expansions.head->data);
    while (tree->nodes.length) node_destroy(tree, tree->nodes.head->data);
    slot_free(tree->root_slot);
    g_queue_clear(&tree->recent);
    g_clear_pointer(&tree->stack, g_ptr_array_unref);
    g_hash_table_unref(tree->moved_inos);
    g_hash_table_unref(tree->loose_files);
    g_hash_table_unref(tree->watches);
    g_hash_table_unref(tree->file_watches);
    g_hash_table_unref(tree->roots);
    g_hash_table_unref(tree->spellings);
    g_hash_table_unref(tree->expansions_by_name);
    if (tree->inotify >= 0) close(tree->inotify);
    g_free(tree);
}

GPtrArray *tree_stack(Tree *tree) {
    TREE_LOCKED(tree);
    return g_ptr_array_copy(tree->stack, (GCopyFunc)(void (*)(void))layer_ref, NULL);
}

Node *tree_root(const Tree *tree) {
    return tree->root;
}

void tree_forget(Tree *tree, Node *node, uint64_t lookups) {
    TREE_LOCKED(tree);
    if (node == tree->root) return;
    node->holds++;
    node->lookups -= MIN(lookups, node->lookups);
    node_release(tree, node);
    if (tree->ended_watches > MOST_ENDED_WATCHES) watch_take_queued(tree);
}

void tree_hold(Tree *tree, Node *node) {
    TREE_LOCKED(tree);
    node->holds++;
}

void tree_hold_listed(Node *node) {
    node->holds++;
}

void tree_release(Tree *tree, Node *node) {
    TREE_LOCKED(tree);
    node_release(tree, node);
}

bool tree_is_looked_up(Tree *tree, Node *node) {
    TREE_LOCKED(tree);
    return node->lookups;
}

Node *tree_hold_parent(Tree *tree, Node *node) {
    TREE_LOCKED(tree);
    const Slot *slot = node_slot(node);
    Node *parent = slot && slot->dir ? slot->dir->node : NULL;
    if (parent) parent->holds++;
    return parent;
}

size_t tree_child_count(Tree *tree, Node *directory) {
    TREE_LOCKED(tree);
    if (directory->dir) return directory->dir->shown_count;
    return directory->layer && directory->layer->bundle
               ? layer_entry(directory->layer, directory->entry)->size
               : 0;
}

bool tree_is_fixed(Tree *tree, const Node *node) {
    TREE_LOCKED(tree);
    return tree_listed_is_fixed(node);
}

bool tree_listed_is_fixed(const Node *node) {
    return node->layer && node->layer->bundle;
}

bool tree_listed_is_local(const Node *node) {
    return !node->layer->bundle->data->remote;
}

_Atomic uint8_t *tree_node_tag(Node *node) {
    return &node->tag;
}

char *tree_path(Tree *tree, Node *node) {
    TREE_LOCKED(tree);
    return node_path(node);
}
