// A release, opened as one Bundle: its index is the catalogue, and its data is that of all the release's
// bundles, each of which is opened when it is first read. Every call is thread-safe.
#pragma once

#include "bundle/bundle.h"
#include "bundle/manifest.h"

// How a release's files are reached.
typedef struct {
    // Returns the stored bytes of a file, which outlives `context`, without waiting for a network. Called on
    // any thread, for several files at once. Called again after it fails, or after a source that is not
    // remote does.
    Source *(*open)(void *context, const ReleaseFile *file, Pace pace, GError **error);
    void *context;
    GDestroyNotify free; // of `context`, after every source has been released
    bool remote;
} ReleaseOpener;

// Reads the catalogue, checks it against the manifest, and sets each bundle's `blocks`. Needs no key.
bool release_attach_catalogue(Manifest *manifest, const ReleaseOpener *opener, GError **error);
// Takes the manifest and the opener's context over, even if it fails. Leaves the Bundle's `file` NULL.
Bundle *release_open(Store *store, const char *label, Manifest *manifest, const ReleaseOpener *opener,
                     const BundleOptions *options, GError **error);

// Whether a file holds a manifest.
bool release_detect(Source *file);
Manifest *release_read_manifest(Source *file, GError **error);
// Opens the release whose manifest is the local `file`, which is at `path`.
Bundle *release_open_local(Store *store, const char *path, Source *file, const BundleOptions *options,
                           GError **error);

const Manifest *release_manifest(const Release *release);

// Folders that hold no templates, unless one of the Bundle's `template_dirs` lies deeper.
char **release_plain_dirs(const Release *release);

// The paths that `paths` refer to, directly or not, without those themselves; nearest first. Both are
// paths in the Bundle's index, and both lists end with NULL.
char **release_references(Release *release, const char *const *paths);

// Fails with EIO unless each bundle of the chosen locales is there, at its size.
bool release_check_present(Release *release, GError **error);
// Checks each bundle's size and SHA-256.
bool release_verify(Release *release, Progress *progress, GError **error);

void release_free(Release *release);
