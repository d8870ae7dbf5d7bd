// Attaches a FUSE session to the mount point.
#pragma once

#include "mount/internal.h"

// Creates the mount point if it is missing, and clears a dead mount of ours from it.
bool session_prepare(const char *mountpoint, GError **error);
// Sets `mount->session`. `device` identifies the mount to commands; it is 0 if that cannot be told.
bool session_mount(Mount *mount, dev_t *device, GError **error);
void session_unmount(Mount *mount);
