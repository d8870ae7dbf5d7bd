// release.json: the files that make up a release. docs/release-format.md describes it.
#pragma once

#include "base/error.h"
#include "base/sha256.h"

#define MANIFEST_NAME "release.json"
#define MANIFEST_FORMAT 1
// The stored bytes of each bundle have a digest for every block of this size; the last may be shorter.
#define RELEASE_BLOCK ((uint64_t)64 * 1024)

typedef enum { DELIVERY_BUILTIN, DELIVERY_ON_DEMAND } Delivery;
// By Delivery, ending with NULL.
extern const char *const delivery_names[];

// A bundle, or the catalogue.
typedef struct {
    char *name; // a bundle's label; NULL for the catalogue
    // Relative to the manifest's folder, which it cannot leave. Only letters, digits and "._-/", so it
    // is safe in a URL as it is.
    char *file;
    Sha256 sha256;
    uint64_t size;
    Delivery delivery;
    bool encrypted;
    char *locale;         // NULL where it is for all
    const Sha256 *blocks; // of a bundle, once the catalogue is attached
} ReleaseFile;

typedef struct {
    ReleaseFile catalogue;
    ReleaseFile *bundles;
    size_t count;
    char *key_id;             // NULL unless something is encrypted
    GBytes *stored_catalogue; // once it is attached
} Manifest;

static inline uint64_t release_file_blocks(const ReleaseFile *file) {
    return (file->size + RELEASE_BLOCK - 1) / RELEASE_BLOCK;
}

// Tells a manifest from an archive by its first MANIFEST_HEAD bytes, or all that it has.
#define MANIFEST_HEAD 512
bool manifest_detect(const void *head, size_t length);
bool manifest_check_size(uint64_t size, GError **error);

// With `count` zeroed bundles.
Manifest *manifest_new(size_t count);
Manifest *manifest_parse(GBytes *text, GError **error);
char *manifest_format(const Manifest *manifest);
void manifest_free(Manifest *manifest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Manifest, manifest_free)
