// Writes a tree out as plain files, on several threads.
#pragma once

#include "tree/tree.h"

// Replaces what is in the way, as tar does, and follows no symbolic link that it finds in the target.
// A file that could not be written whole is removed.
bool tree_extract(Tree *tree, const char *target, ProgressStyle style, GError **error);
