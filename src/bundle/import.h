// The copy of an archive's data, in small zstd frames. It holds the import to the limit on its size, to the
// disk quota, and the window of the archive's own decoder to the cap on memory.
#pragma once

#include "source/source.h"
#include "store/store.h"

typedef struct Import Import;

Import *import_new(Store *store, const Source *archive, int fd);
// `own_window` says that no earlier member's bytes are in the window that decodes this one.
void import_start_member(Import *import, uint64_t size, bool own_window);
// Follows a call that may have allocated or freed a window. `before` is from window_heap_size.
void import_note_heap(Import *import, int64_t before);
bool import_write(Import *import, const void *data, size_t length, GError **error);
// Decoded bytes so far.
uint64_t import_position(const Import *import);
// Returns the Frames.
GBytes *import_finish(Import *import, GError **error);
void import_free(Import *import);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Import, import_free)

// Adds where imports go to the error of a write that failed.
bool import_fail_write(Store *store, GError **error);
