// The one file that describes all of a release's files: in clear, the digests of its bundles' blocks;
// then, sealed if anything is encrypted, the index and what else the rules decided.
#pragma once

#include "bundle/manifest.h"
#include "source/key.h"

// One file's need for another, as two places in a list of paths.
typedef struct {
    uint32_t from, to;
} Reference;

typedef struct {
    GBytes *index; // its frames' `stored_at` count through the bundles, laid end to end
    GHashTable *template_folders, *locale_folders; // as locale_of takes them
    GVariant *paths;                               // "aay"
    GBytes *references;                            // of Reference
} Catalogue;

// The manifest's bundles have their `blocks`. `key` is NULL unless something is encrypted.
GBytes *catalogue_encode(const Catalogue *catalogue, const Manifest *manifest, const Key *key);
// Checks `stored` against the manifest, keeps it there, and sets each bundle's `blocks`.
bool catalogue_attach(Manifest *manifest, GBytes *stored, GError **error);
bool catalogue_decode(Catalogue *catalogue, const Manifest *manifest, const Key *key, GError **error);

void catalogue_clear(Catalogue *catalogue);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Catalogue, catalogue_clear)
