// One version of a local file. Reads fail with EIO once the file has been overwritten in place; a file
// that was renamed or replaced stays readable for as long as its descriptor is pooled.
#pragma once

#include "source/source.h"
#include "store/store.h"

#include <sys/stat.h>

// `path` is absolute.
Source *file_source_open(Store *store, const char *path, GError **error);

// These take what file_source_open returned.
struct stat file_source_status(Source *source);
// Whether the path still leads to this version.
bool file_source_is_current(Source *source);
// Keeps the descriptor open from now on, for a file whose path is about to lead elsewhere.
void file_source_pin(Source *source);
