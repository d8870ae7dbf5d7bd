// What `mount` and `run` share: their options, and starting the daemon in a child.
#pragma once

#include "cli/command.h"
#include "mount/mount.h"

// The start of each one's settings.
typedef struct {
    char *loose, **templates, **layers, *record, *preload;
    bool allow_other, noexec, real_opens, no_polling, no_warming;
} MountSettings;

extern const Option mount_options[];

// The SOURCE arguments, and then those of --layer.
char **mounting_sources(const Invocation *invocation);
// From SOURCE... MOUNTPOINT and the options. The result points into the invocation.
bool mounting_configure(const Invocation *invocation, MountOptions *mount, GError **error);
void mounting_clear(MountOptions *mount);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MountOptions, mounting_clear)

// Returns twice. In the daemon, when it has finished, with `daemon` set to 0. In the caller, once the mount
// answers. A daemon that is not `detached` goes on logging to stderr, and ends with the caller.
bool mounting_fork(MountOptions *mount, bool detached, pid_t *daemon, GError **error);
