// Attaches a FUSE session to the mount point.
#pragma once

#include "mount/internal.h"

// Creates the mount point if it is missing, and clears a dead mount of ours from it.
bool session_prepare(const char *mountpoint, GError **error);
// Sets `mount->session` and `mount->device`.
bool session_mount(Mount *mount, GError **error);
void session_unmount(Mount *mount);
