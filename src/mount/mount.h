// The daemon: serves a stack of layers at a mount point until it is unmounted or signalled.
#pragma once

#include "tree/layer.h"

typedef struct {
    GArray *sources; // of LayerSpec, lowest first
    BundleOptions bundle;
    StoreOptions store;
    char *mountpoint; // absolute
    int inherited_fd; // of a mount that another process made, or 0; `mountpoint` is then /dev/fd/N
    char *loose;      // NULL for a read-only mount
    char **template_dirs;
    const char *record, *preload; // profiles; may be NULL
    bool ignore_case, allow_other, noexec, auto_unmount, real_opens, no_polling, no_warming;
    // Called once the mount answers.
    void (*ready)(void *context);
    void *ready_context;
} MountOptions;

// The process must have no other thread yet. It keeps SIGINT, SIGTERM and SIGHUP blocked.
bool mount_serve(const MountOptions *options, GError **error);
