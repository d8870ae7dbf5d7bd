// The contents of a folder, in an order that does not depend on the filesystem.
#pragma once

#include "base/error.h"

#include <sys/stat.h>

typedef struct {
    mode_t type; // S_IFMT bits
    char path[];
} FolderEntry;

FolderEntry *folder_entry_new(const char *directory, const char *name, mode_t type);

// Returns FolderEntry for everything under `root_fd`, sorted by name, each directory before its contents.
// Symbolic links are not followed. What `keep` turns down, if given, is left out with its contents.
typedef bool (*FolderFilter)(void *context, const FolderEntry *entry);
GPtrArray *folder_list(int root_fd, FolderFilter keep, void *context, GError **error);
