// An expansion keeps no text. Each read expands its part again from the source, so that any number of
// them cost only their names.
#include "tree/internal.h"

#include "base/fold.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/path.h"
#include "bundle/release.h"

#include <string.h>

#define QUICK_TEMPLATE (64 * KIB)

struct Expansion {
    GList link; // in Tree.expansions, oldest first
    Node *source;
    const Node *parent;
    char *name, *key;
    uint32_t generation; // of the source
    struct stat source_status;
    uint64_t source_hash, size;
    char *stem, *folder; // $A and $0
    char **parts;        // the source's name, then the arguments
};

static const char *value_of(const Expansion *expansion, char letter) {
    if (letter == 'A') return expansion->stem;
    if (letter == '0') return expansion->folder;
    if (letter < '1' || letter > '9') return NULL;
    return (guint)(letter - '0') < g_strv_length(expansion->parts) ? expansion->parts[letter - '0'] : "";
}

// Puts the part from `offset` into `buffer`, and returns the size of the whole.
static uint64_t expand(const Expansion *expansion, const char *text, size_t size, char *buffer, size_t length,
                       uint64_t offset) {
    uint64_t position = 0;
    for (const char *next = text, *end = text + size; next < end;) {
        const char *piece = *next == '$' && next + 1 < end ? value_of(expansion, next[1]) : NULL;
        size_t piece_size = piece ? strlen(piece) : 0;
        if (piece) {
            next += 2;
        } else {
            const char *dollar = memchr(next + 1, '$', (size_t)(end - next - 1));
            piece = next;
            next = dollar ? dollar : end;
            piece_size = (size_t)(next - piece);
        }
        uint64_t from = MAX(position, offset), to = MIN(position + piece_size, offset + length);
        if (from < to) memcpy(buffer + (from - offset), piece + (from - position), to - from);
        position += piece_size;
    }
    return position;
}

static char *read_source(Tree *tree, Node *source, size_t *size, Pace pace, GError **error) {
    if (*size > LIMIT_TEMPLATE) return fail_null(error, EFBIG, "a template is limited to 4 MiB");
    if (pace == PACE_QUICK && *size > QUICK_TEMPLATE) return fail_null(error, EWOULDBLOCK, "it is large");
    g_autofree char *text = g_malloc(*size + 1);
    ssize_t got = tree_read(tree, source, text, *size, 0, pace, error);
    *size = (size_t)got;
    return got < 0 ? NULL : g_steal_pointer(&text);
}

// The number of names in the deepest of `folders` that holds `path`, or -1.
static int depth_within(const Tree *tree, const char *path, const char *prefix, char **folders) {
    char *(*key_of)(const char *) = tree->options.ignore_case ? fold_name : g_strdup;
    int depth = -1;
    for (; folders && *folders; folders++) {
        g_autofree char *folder = **folders ? path_join(prefix, *folders) : g_strdup(prefix);
        g_autofree char *inner = key_of(path), *outer = key_of(folder);
        g_auto(GStrv) names = g_strsplit(folder, "/", 0);
        if (path_is_within(inner, outer)) depth = MAX(depth, (int)g_strv_length(names));
    }
    return depth;
}

// The part of a directory's path under the deepest template folder, or NULL.
static char *path_in_templates(Tree *tree, const Node *directory) {
    TREE_LOCKED(tree);
    g_autofree char *path = node_path(directory);
    if (!path) return NULL;
    int depth = depth_within(tree, path, "", tree->options.template_dirs);
    for (guint i = 0; i < tree->stack->len; i++) {
        const Layer *layer = tree->stack->pdata[i];
        if (!layer->bundle) continue;
        int own = depth_within(tree, path, layer->prefix, layer->bundle->template_dirs);
        char **plain = layer->bundle->release ? release_plain_dirs(layer->bundle->release) : NULL;
        if (own > depth && own > depth_within(tree, path, layer->prefix, plain)) depth = own;
    }
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    return depth < 0 ? NULL : g_strjoinv("/", names + depth);
}

static void expansion_free(Expansion *expansion) {
    g_free(expansion->name);
    g_free(expansion->key);
    g_free(expansion->stem);
    g_free(expansion->folder);
    g_strfreev(expansion->parts);
    g_free(expansion);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Expansion, expansion_free)

static void unlist(Tree *tree, const Node *node) {
    if (g_hash_table_lookup(tree->expansions_by_name, node->expansion->key) == node)
        g_hash_table_remove(tree->expansions_by_name, node->expansion->key);
}

// The kernel keeps whatever it has looked up until memory is short, which is too late for ours.
static void dismiss_oldest(Tree *tree) {
    if (g_hash_table_size(tree->expansions_by_name) <= LIMIT_EXPANSIONS) return;
    GList *oldest = g_queue_pop_head_link(&tree->expansions);
    const Node *node = oldest->data;
    g_queue_push_tail_link(&tree->expansions, oldest);
    unlist(tree, node);
    notice_name(tree, node->expansion->parent, node->expansion->name);
}

// Returns true if the name's last expansion is still good. Otherwise fills in what needs the lock.
static bool reuse(Tree *tree, Expansion *wanted, TreeEntry *entry) {
    TREE_LOCKED(tree);
    Node *known = g_hash_table_lookup(tree->expansions_by_name, wanted->key);
    const Slot *slot = node_slot(wanted->source);
    g_autofree char *bare = path_without_extension(slot ? slot_name(slot) : wanted->parts[0]);
    wanted->stem = path_join(wanted->folder, bare);
    wanted->generation = wanted->source->generation;
    if (!known || known->expansion->source != wanted->source ||
        known->expansion->generation != wanted->generation ||
        strcmp(known->expansion->stem, wanted->stem) != 0 ||
        !io_same_version(&known->expansion->source_status, &wanted->source_status))
        return false;
    known->holds++;
    lookup_hand_out(tree, known, entry);
    return true;
}

static bool create(Tree *tree, Expansion **wanted, Pace pace, TreeEntry *entry, GError **error) {
    Expansion *expansion = *wanted;
    size_t size = (size_t)expansion->source_status.st_size;
    g_autofree char *text = read_source(tree, expansion->source, &size, pace, error);
    if (!text) return false;
    expansion->source_status.st_size = (off_t)size;
    expansion->source_hash = hash_bytes(text, size);
    expansion->size = expand(expansion, text, size, NULL, 0, 0);

    TREE_LOCKED(tree);
    Node *node = node_new(tree, S_IFREG | 0444, tree->next_ino++);
    node->expansion = g_steal_pointer(wanted);
    expansion->source->holds++;
    expansion->link.data = node;
    g_queue_push_tail_link(&tree->expansions, &expansion->link);
    g_hash_table_replace(tree->expansions_by_name, expansion->key, node);
    dismiss_oldest(tree);
    lookup_hand_out(tree, node, entry);
    return true;
}

bool template_lookup(Tree *tree, Node *parent, const char *name, Pace pace, TreeEntry *entry,
                     GError **error) {
    entry->cacheable = false; // a swap can make this a template folder
    g_autofree char *folder = path_in_templates(tree, parent);
    if (!folder) return true;
    g_autoptr(Expansion) wanted = g_new0(Expansion, 1);
    *wanted = (Expansion){.parent = parent,
                          .name = g_strdup(name),
                          .key = g_strdup_printf("%p/%s", (void *)parent, name),
                          .folder = g_steal_pointer(&folder),
                          .parts = g_strsplit(name, "|", 0)};
    TreeEntry source;
    if (!tree_lookup(tree, parent, wanted->parts[0], pace, &source, error)) return false;
    if (!source.node) return true;
    wanted->source = source.node;
    wanted->source_status = source.status;
    bool ok = !S_ISREG(source.status.st_mode) || reuse(tree, wanted, entry) ||
              create(tree, &wanted, pace, entry, error);
    tree_forget(tree, source.node, 1);
    return ok;
}

ssize_t template_read(Tree *tree, Node *node, void *buffer, size_t length, uint64_t offset, Pace pace,
                      GError **error) {
    const Expansion *expansion = node->expansion;
    size_t size = (size_t)expansion->source_status.st_size;
    g_autofree char *text = read_source(tree, expansion->source, &size, pace, error);
    if (!text) return -1;
    if (hash_bytes(text, size) != expansion->source_hash) {
        error_set(error, ESTALE, "%s: the template was edited after this expansion was opened",
                  expansion->name);
        return -1;
    }
    expand(expansion, text, size, buffer, length, offset);
    return offset < expansion->size ? (ssize_t)MIN(length, expansion->size - offset) : 0;
}

void template_describe(const Node *node, struct stat *status) {
    const Expansion *expansion = node->expansion;
    status->st_size = (off_t)expansion->size;
    status->st_blocks = (status->st_size + 511) / 512;
    status->st_mode = S_IFREG | (expansion->source_status.st_mode & 0444);
    status->st_atim = status->st_ctim = status->st_mtim = expansion->source_status.st_mtim;
}

Node *template_free(Tree *tree, Node *node) {
    Node *source = node->expansion->source;
    unlist(tree, node);
    g_queue_unlink(&tree->expansions, &node->expansion->link);
    g_clear_pointer(&node->expansion, expansion_free);
    return source;
}
