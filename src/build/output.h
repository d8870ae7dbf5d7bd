// The folder that a release is written to. New files are staged, and take their names only once they
// are safe on disk; the manifest comes last. One build at a time holds the folder.
#pragma once

#include "bundle/manifest.h"

#include <sys/stat.h>

#define OUTPUT_CLEAR ".tar.zst"

typedef struct Output Output;

// Creates the folder if need be, and clears what a killed build left.
Output *output_open(const char *path, GError **error);
// Drops whatever was not published.
void output_free(Output *output);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Output, output_free)

// The name of a bundle or the catalogue, which follows from its digest.
char *output_name(const ReleaseFile *file);

// These are thread-safe.
bool output_stat(const Output *output, const ReleaseFile *file, struct stat *status);
// Returns an empty file, which `number` names until it is staged.
int output_create(Output *output, unsigned *number, GError **error);
// Sets the `file`, `sha256` and `size` of what was written to `fd`, and returns its blocks' digests. If
// the folder has the same file already, that one stays and `is_new` is false.
GBytes *output_stage(Output *output, int fd, unsigned number, ReleaseFile *file, bool *is_new,
                     GError **error);

bool output_publish(Output *output, const Manifest *manifest, GError **error);
// The set of bundles and catalogues that the manifest does not list, by their names from the folder.
GHashTable *output_list_stale(const Output *output, const Manifest *manifest, GError **error);
const char *output_folder(const Output *output);
