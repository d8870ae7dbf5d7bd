#include "tree/internal.h"

#include "base/fold.h"
#include "base/limits.h"

#include <string.h>

// The spellings of one name under which an answer was given. A cache keeps each apart.
typedef struct {
    const Node *parent;
    char *key;
    GPtrArray *names;
} Spellings;

static uint64_t tell_listener(Tree *tree, const Notice *notice) {
    const TreeListener *listener = tree->options.listener;
    return listener ? listener->notice(listener->context, notice) : 0;
}

void tree_notice_done(Tree *tree, uint64_t number) {
    tree->notices_done = number;
}

uint64_t notice_node(Tree *tree, NoticeKind kind, const Node *node) {
    if (!node->lookups) return 0;
    const Slot *slot = node_slot(node);
    bool named = slot && slot->dir;
    return tell_listener(
        tree, &(Notice){kind, named ? slot->dir->node : NULL, named ? slot_name(slot) : NULL, node});
}

uint64_t notice_name(Tree *tree, const Node *parent, const char *name) {
    return tell_listener(tree, &(Notice){NOTICE_NAME, parent, name, NULL});
}

static guint spellings_hash(const void *item) {
    const Spellings *spellings = item;
    return g_str_hash(spellings->key) ^ g_direct_hash(spellings->parent);
}

static gboolean spellings_equal(const void *a, const void *b) {
    const Spellings *x = a, *y = b;
    return x->parent == y->parent && !strcmp(x->key, y->key);
}

static void spellings_free(void *item) {
    Spellings *spellings = item;
    g_free(spellings->key);
    g_ptr_array_unref(spellings->names);
    g_free(spellings);
}

GHashTable *notice_spellings_new(void) {
    return g_hash_table_new_full(spellings_hash, spellings_equal, spellings_free, NULL);
}

static gboolean drop_spellings(void *item, void *value G_GNUC_UNUSED, void *tree) {
    const Spellings *spellings = item;
    for (guint i = 0; i < spellings->names->len; i++)
        notice_name(tree, spellings->parent, spellings->names->pdata[i]);
    return true;
}

void notice_spelling(Tree *tree, const Node *parent, const char *name) {
    if (!tree->options.ignore_case || !tree->options.listener) return;
    if (tree->spelling_count >= LIMIT_SPELLINGS) {
        g_hash_table_foreach_remove(tree->spellings, drop_spellings, tree);
        tree->spelling_count = 0;
    }
    g_autofree char *key = fold_name(name);
    Spellings *spellings = g_hash_table_lookup(tree->spellings, &(Spellings){.parent = parent, .key = key});
    if (!spellings) {
        spellings = g_new(Spellings, 1);
        *spellings = (Spellings){parent, g_steal_pointer(&key), g_ptr_array_new_full(1, g_free)};
        g_hash_table_add(tree->spellings, spellings);
    }
    if (g_ptr_array_find_with_equal_func(spellings->names, name, g_str_equal, NULL)) return;
    g_ptr_array_add(spellings->names, g_strdup(name));
    tree->spelling_count++;
}

void notice_slot(Tree *tree, Slot *slot, const char *except) {
    Node *parent = slot->dir->node;
    if (!parent->lookups) return;
    if (g_strcmp0(slot_name(slot), except)) parent->barrier = notice_name(tree, parent, slot_name(slot));
    Spellings *spellings =
        g_hash_table_lookup(tree->spellings, &(Spellings){.parent = parent, .key = slot->key});
    if (spellings) {
        for (guint i = 0; i < spellings->names->len; i++)
            if (g_strcmp0(spellings->names->pdata[i], except))
                parent->barrier = notice_name(tree, parent, spellings->names->pdata[i]);
        tree->spelling_count -= spellings->names->len;
        g_hash_table_remove(tree->spellings, spellings);
    }
    if (except && strcmp(except, slot_name(slot)) != 0) notice_spelling(tree, parent, except);
}
