// Downloads files of a mount before they are read.
#pragma once

#include "mount/control.h"

// Appends what reading part of a file would need. Returns whether that was anything.
bool preload_locate(Tree *tree, const TreeEntry *file, uint64_t offset, uint64_t length, GArray *spans);
// The command: brings in `paths`, all that is under them, and all that those refer to. Sends rows of the
// bytes done and their total.
bool preload_run(Mount *mount, Connection *connection, char **paths, GError **error);
