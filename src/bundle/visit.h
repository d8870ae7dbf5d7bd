// One opening or fetching of a URL. Between remote.c, remote_release.c and remote_archive.c.
#pragma once

#include "bundle/bundle.h"
#include "bundle/probe.h"

typedef enum { VISIT_OPEN, VISIT_FETCH, VISIT_FETCH_ALL } VisitPurpose;

typedef struct {
    Store *store;
    const BundleOptions *options;
    VisitPurpose purpose;
    char *url, *label;
    char *pin;        // a SHA-256, or NULL
    GArray *versions; // that the disk cache knows
    bool offline;     // nothing may be downloaded
    Bundle *bundle;   // the result of VISIT_OPEN
} Visit;

// The name in the disk cache for what some bytes identify. Different kinds of bytes never share a name.
// Where nothing in the cache is to be trusted, the name is a new one.
Sha256Text visit_name(const Visit *visit, const char *kind, const void *identity, size_t length);

// Each of these starts its messages with the URL that failed.
bool visit_release(Visit *visit, GBytes *manifest, GError **error);
// Sets `version` to what the server has now.
bool visit_archive(Visit *visit, const Probe *probe, UrlVersion *version, GError **error);
bool visit_known_archive(Visit *visit, const UrlVersion *version, GError **error);
