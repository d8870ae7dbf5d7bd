// The stored bytes of a release's bundles, end to end, as one Source. A bundle is opened when it is first
// read. Each read is of one whole frame, which comes back decrypted.
#pragma once

#include "bundle/release.h"

// A run of one bundle's stored bytes.
typedef struct {
    const ReleaseFile *bundle;
    uint64_t offset, length;
} ReleaseRange;

// Takes the manifest and the opener's context over.
Source *shelf_new(Manifest *manifest, const ReleaseOpener *opener);

// These take what shelf_new returned.
// Comes before any read of an encrypted bundle.
void shelf_unlock(Source *source, const Key *key);
// Reads part of one bundle as it is stored.
bool shelf_read_stored(Source *source, ReleaseRange range, void *buffer, Pace pace, GError **error);
