// Whole directories at a time, for commands.
#pragma once

#include "tree/tree.h"

typedef struct {
    char *name;
    TreeEntry entry;
} TreeChild;

// A directory's children, sorted by name. Their lookups are forgotten when it is freed.
typedef struct {
    Tree *tree;
    GArray *children; // of TreeChild
} TreeListing;

bool tree_listing_read(TreeListing *listing, Tree *tree, Node *directory, GError **error);
void tree_listing_clear(TreeListing *listing);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TreeListing, tree_listing_clear)

// Visits everything under a directory, which is at `path`, sorted by name and parents first.
typedef bool (*TreeWalker)(void *context, const char *path, const TreeEntry *entry, GError **error);
bool tree_walk(Tree *tree, Node *directory, const char *path, TreeWalker visit, void *context,
               GError **error);
