// The merged view of a stack of layers. Every call is thread-safe. This header has what any reader
// needs; edit.h has the writable side, and live.h what keeps a mount current.
#pragma once

#include "tree/layer.h"

typedef struct Tree Tree;
// A file's identity: it survives renames, copy-up and unlinking. Each TreeEntry that a call returns
// counts as one lookup, and the node lives until its lookups have been forgotten.
typedef struct Node Node;
typedef struct TreeListener TreeListener;

typedef struct {
    bool ignore_case;
    char **template_dirs;         // clean paths; may be NULL
    const TreeListener *listener; // with one, the tree follows changes on disk
} TreeOptions;

typedef struct {
    Node *node; // NULL for a name that does not exist
    struct stat status;
    bool cacheable;   // the listener will hear of any change
    uint64_t barrier; // the notice that must take effect before this answer is used, or 0
} TreeEntry;

Tree *tree_new(Store *store, const GPtrArray *stack, const TreeOptions *options, GError **error);
void tree_free(Tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_free)

// A new tree with the same rules for names, over other layers, which does not follow changes.
Tree *tree_new_like(const Tree *tree, const GPtrArray *stack, GError **error);
GPtrArray *tree_stack(Tree *tree);
// Needs no lookup.
Node *tree_root(const Tree *tree);

bool tree_lookup(Tree *tree, Node *parent, const char *name, Pace pace, TreeEntry *entry, GError **error);
// Looks up a path, failing with ENOENT if it is missing. With `follow`, symbolic links are followed
// for as long as they stay in the tree.
bool tree_resolve(Tree *tree, const char *path, bool follow, TreeEntry *entry, GError **error);
void tree_forget(Tree *tree, Node *node, uint64_t lookups);
// Counts no lookup.
void tree_stat(Tree *tree, Node *node, TreeEntry *entry);
// NULL for a node that has no name any more.
char *tree_path(Tree *tree, Node *node);

// Lists from `position`, which is 0 or a `next` given earlier, starting with "." and "..", which have no
// node. Stops when `visit` returns false; that entry counts no lookup. `visit` must not call the tree.
typedef bool (*TreeVisitor)(void *context, const char *name, const TreeEntry *entry, uint64_t next);
bool tree_list(Tree *tree, Node *directory, uint64_t position, TreeVisitor visit, void *context,
               GError **error);

// Returns fewer bytes than asked only at the end of the file, or -1.
ssize_t tree_read(Tree *tree, Node *file, void *buffer, size_t length, uint64_t offset, Pace pace,
                  GError **error);
// Copies a whole file to an empty one.
bool tree_copy(Tree *tree, Node *file, int fd, GError **error);
char *tree_read_link(Tree *tree, Node *link, GError **error);

// The layer that serves a node, and the offset of its bytes there, for reading many files in order.
// The offset is 0 in a directory layer.
Layer *tree_origin(Tree *tree, Node *node, uint64_t *offset);

typedef struct {
    Layer *layer;
    bool is_marker;
} TreeVersion;
// TreeVersions of a path, topmost first, whether or not the path is shown.
GArray *tree_versions(Tree *tree, const char *path, GError **error);
