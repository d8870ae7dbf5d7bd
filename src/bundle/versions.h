// What a URL has led to before, so that it can be opened while its server is down.
#pragma once

#include "base/sha256.h"
#include "store/disk_cache.h"

typedef enum { VERSION_RELEASE, VERSION_PACKED, VERSION_ARCHIVE, VERSION_KINDS } VersionKind;

#define VALIDATOR_SIZE 256

typedef struct {
    VersionKind kind;
    Sha256Text name;                // of the manifest or the pages, in the disk cache
    uint64_t size;                  // of a bundle
    char validator[VALIDATOR_SIZE]; // of a bundle, or ""
    Sha256Text sha256;              // of a bundle that was checked against a pin, or ""
} UrlVersion;

// The name of a URL's list in the disk cache.
Sha256Text versions_name(const char *url);
// An array of UrlVersion, newest first. Empty if the list is missing or damaged.
GArray *versions_load(DiskCache *cache, const char *url);
// Makes a version the newest. A failure costs only the use of it offline.
bool versions_add(DiskCache *cache, const char *url, const UrlVersion *version, GError **error);

// The manifest with this SHA-256, or NULL.
GBytes *versions_load_manifest(DiskCache *cache, const char *name);
bool versions_keep_manifest(DiskCache *cache, const char *name, GBytes *text, GError **error);
