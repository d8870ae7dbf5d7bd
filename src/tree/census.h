// Every entry of a tree that does not change. A directory that one bundle alone provides is read straight
// from its index, which is several times as fast as making a node for each file.
#pragma once

#include "tree/tree.h"

typedef struct {
    const char *path;
    const char *target; // of a symbolic link, or NULL
    mode_t mode;
    uint64_t size; // 0 for a directory
    struct timespec mtime;
    // Where it comes from: a bundle's member, or else a node.
    const Bundle *bundle;
    uint32_t member;
    Node *node;
} CensusEntry;

// Sorted by name, parents first. The strings and the node last until `visit` returns.
typedef void (*CensusVisitor)(void *context, const CensusEntry *entry);
bool census_take(Tree *tree, CensusVisitor visit, void *context, GError **error);
