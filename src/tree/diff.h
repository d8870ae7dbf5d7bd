// What differs between two trees: names, types, modes, bytes and link targets, but not times.
#pragma once

#include "tree/tree.h"

typedef struct {
    char kind; // 'A', 'M' or 'D'
    const char *path;
    const TreeEntry *before, *after; // NULL where the path is absent
} Difference;

// Sorted by name, parents first. Everything under an added or deleted directory is visited too.
// Neither tree may be in use by another thread.
typedef bool (*DifferenceVisitor)(void *context, const Difference *difference, GError **error);
bool tree_diff(Tree *before, Tree *after, DifferenceVisitor visit, void *context, GError **error);
