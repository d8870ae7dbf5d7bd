// Why mounting fails here, and which setting would fix it. Each check fails with a sentence that names both.
// The process must have no other thread.
#pragma once

#include "base/error.h"

bool diagnose_device(GError **error);
// Whether `mount` has the right to mount, by itself or through fusermount3.
bool diagnose_privilege(GError **error);
// Whether `run` can mount in a namespace of its own.
bool diagnose_namespaces(GError **error);
bool diagnose_allow_other(GError **error);
// Whether a mount at this absolute path would show in other containers.
bool diagnose_propagation(const char *path, GError **error);
bool diagnose_inotify(GError **error);

// The checks that a mount must pass.
bool diagnose_mount(bool allow_other, GError **error);
