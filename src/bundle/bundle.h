// An archive or a release, open for reading: its index, and the decoded data that the index points into.
// A bundle never changes, and every call on it is thread-safe.
#pragma once

#include "bundle/index.h"
#include "bundle/names.h"
#include "source/key.h"
#include "source/source.h"
#include "store/store.h"

typedef struct {
    NameOptions names;
    bool rescan;       // trust nothing in the disk cache
    bool needs_server; // a URL is not opened from the disk cache alone
    KeyRing keys;
    const char *locales; // such as "zh-CN,en", or NULL
} BundleOptions;

typedef struct Release Release;

typedef struct {
    char *label;      // for messages
    const char *kind; // such as "tar.gz"
    Index index;
    Source *data;
    Source *file;         // the local file whose replacement outdates this bundle, or NULL
    Release *release;     // NULL for an archive
    char **template_dirs; // clean paths; may be NULL
    char *version;        // of a URL; the same whenever the server has the same
    bool offline;         // it was opened without its server
    GSList *pins;         // DiskPins
} Bundle;

// `path` is absolute. Logs a note on anything odd about the archive.
Bundle *bundle_open(Store *store, const char *path, const BundleOptions *options, GError **error);
// The same for an archive on a server. `version` must change whenever its bytes do.
Bundle *bundle_open_download(Store *store, const char *label, const char *version, Source *file,
                             const BundleOptions *options, GError **error);
// Keeps an item in the disk cache for as long as the bundle lives.
void bundle_keep(Bundle *bundle, Store *store, const char *name);
void bundle_free(Bundle *bundle);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bundle, bundle_free)
