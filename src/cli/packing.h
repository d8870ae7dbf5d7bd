// What `pack` and `commit` share: their options, and writing one bundle in place of a file.
#pragma once

#include "bundle/folder.h"
#include "cli/command.h"

typedef struct {
    char *output, *order;
    unsigned level, threads;
} PackSettings;

extern const Option pack_options[];

// The type of a FolderEntry that stands for an empty file which is not on disk.
#define PACK_MARKER 0

bool packing_check_level(unsigned given, GError **error);
bool packing_check(const PackSettings *settings, GError **error);
void packing_note_socket(const char *path);
// Packs FolderEntries from under `root_fd`, which messages call `root`.
bool packing_write(const Invocation *invocation, int root_fd, const char *root, GPtrArray *entries,
                   GError **error);
