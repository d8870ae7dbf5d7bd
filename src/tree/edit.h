// Changes to a tree, all of which land in the loose directory. Without one they fail with EROFS.
// Permissions are the caller's to check.
#pragma once

#include "tree/tree.h"

#include <sys/statvfs.h>

typedef struct {
    mode_t mode;
    dev_t device;
    const char *target; // of a symbolic link
    Node *link;         // makes a hard link to this instead
    uid_t uid;
    gid_t gid;
} TreeNewFile;

typedef struct {
    bool set_mode, set_size;
    mode_t mode;
    uint64_t size;
    uid_t uid; // -1 keeps either
    gid_t gid;
    struct timespec times[2]; // as for utimensat
} TreeAttributes;

bool tree_create(Tree *tree, Node *parent, const char *name, const TreeNewFile *file, Pace pace,
                 TreeEntry *entry, GError **error);
bool tree_remove(Tree *tree, Node *parent, const char *name, bool directory, GError **error);
bool tree_rename(Tree *tree, Node *parent, const char *name, Node *new_parent, const char *new_name,
                 bool replace, Pace pace, GError **error);

// Returns fewer bytes than given only when the disk is full, or -1.
ssize_t tree_write(Tree *tree, Node *file, const void *data, size_t length, uint64_t offset, Pace pace,
                   GError **error);
bool tree_set_attributes(Tree *tree, Node *node, const TreeAttributes *attributes, Pace pace, GError **error);
bool tree_allocate(Tree *tree, Node *file, int mode, uint64_t offset, uint64_t length, GError **error);
// Makes the node durable, and with it the names that lead to it.
bool tree_sync(Tree *tree, Node *node, bool data_only, GError **error);
bool tree_statfs(Tree *tree, struct statvfs *status, GError **error);

// A loose directory that is kept in git has this at its top. It is no change to the game.
#define LOOSE_REPOSITORY ".git"

// Drops the overrides and deletions at and under a path. Files that exist only in the loose directory
// need `force`; without it nothing is changed. LOOSE_REPOSITORY goes only if it is named.
bool tree_revert(Tree *tree, const char *path, bool force, GError **error);
