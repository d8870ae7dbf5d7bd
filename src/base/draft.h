// A file that appears whole or not at all. It has no name while it is written, where the filesystem
// allows that, and otherwise a random one with a known prefix.
#pragma once

#include "base/io.h"

// Not a marker's name, which could not be created on a mount.
#define DRAFT_PREFIX ".bundlefs-draft."

typedef struct {
    int fd;
    int dir_fd;
    char *temporary_name;
} Draft;

#define DRAFT_INIT                                                                                           \
    { -1, -1, NULL }

char *draft_temporary_name(const char *prefix);

// Starts a draft on the filesystem of a directory. These two leave the cause in errno.
bool draft_open(Draft *draft, int dir_fd, const char *prefix, mode_t mode);
// Gives the draft a name that must be free. Syncs nothing.
bool draft_link(Draft *draft, int dir_fd, const char *name);

// Starts a draft that is to become `path`, with DRAFT_PREFIX.
bool draft_open_for(Draft *draft, const char *path, mode_t mode, GError **error);
// Puts the draft in place of `path`. With `durable`, a power cut leaves the old file or the new one.
bool draft_replace(Draft *draft, const char *path, bool durable, GError **error);
// Both of those, for bytes that are at hand.
bool draft_write_file(const char *path, mode_t mode, const void *data, size_t length, bool durable,
                      GError **error);

// Closes the draft, and removes it unless it was published.
void draft_clear(Draft *draft);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Draft, draft_clear)
