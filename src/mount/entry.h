// One source of a mount, in the version that is mounted.
#pragma once

#include "mount/internal.h"
#include "mount/route.h"
#include "mount/source_watch.h"

typedef struct {
    LayerSpec spec;
    Route route;
    GPtrArray *layers;
    char *problem;        // why the file now at the location is not the one mounted
    struct stat refused;  // that file
    bool may_be_arriving; // it is a release's manifest, whose other files may yet be copied
    bool offline;         // its server was down when it was last asked for a new version
} Entry;

// `loose` is the mount's loose directory, or NULL.
Entry *entry_open(const Mount *mount, const Layer *loose, const LayerSpec *spec, bool needs_server,
                  GError **error);
// The version of a local source that is now at `location`. NULL, with no error, if there is nothing new.
Entry *entry_reopen(const Mount *mount, const Layer *loose, const Entry *old, char *location, GError **error);
void entry_free(Entry *entry);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Entry, entry_free)

// NULL for a directory.
const Bundle *entry_bundle(const Entry *entry);
void entry_watch(const Mount *mount, const Entry *entry, SourceWatch *watch);

// Fails for a path in or above the mount point, where the daemon would wait for its own answer.
bool check_apart(const Mount *mount, const char *what, const char *path, GError **error);
