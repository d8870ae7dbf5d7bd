// The index at the end of a packed bundle, wrapped so that other tools pass over it: in a skippable
// frame before zstd's seek table, or in a pax comment after a plain tar's end marker.
#pragma once

#include "bundle/index.h"
#include "source/source.h"

// Appends at the position of `fd`, which is the end of the index's frames.
bool trailer_write(int fd, const Index *index, GError **error);
// Sets `index` to NULL if the file has no trailer, or was extended by another tool since.
bool trailer_read(Source *file, GBytes **index, GError **error);
