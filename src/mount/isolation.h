// A mount namespace of one's own, in which to mount without privilege and leave nothing behind.
// The process must have no other thread.
#pragma once

#include "base/error.h"

// Takes a user namespace too, unless the process may do without. User and group ids stay as they are.
// A failure can leave the process half-way, so ask isolation_try_mount first.
bool isolation_enter(GError **error);

// Whether the kernel lets this process itself mount FUSE; with `isolated`, after isolation_enter.
// It tries in a child process, which leaves no trace.
bool isolation_try_mount(bool isolated, GError **error);
