// Bytes at an offset. Sources stack: a framed source decodes the file source under it.
// Every call is thread-safe.
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct Source Source;

typedef struct {
    bool (*read)(Source *source, void *buffer, size_t length, uint64_t offset, Pace pace, GError **error);
    // Optional: a faster way into a file than reading and writing.
    bool (*copy)(Source *source, uint64_t offset, int fd, uint64_t fd_offset, uint64_t length,
                 GError **error);
    // Releases what the source holds, but not its own memory.
    void (*clear)(void *source);
    // For a source that may lie on a download: calls source_locate for the bytes under it that reading
    // this range would need. Never waits for the network.
    void (*locate)(Source *source, uint64_t offset, uint64_t length, GArray *spans);
} SourceOps;

// The first member of each kind of source, which is allocated with g_atomic_rc_box_new0.
struct Source {
    const SourceOps *ops;
    uint64_t size;
    bool remote; // a read may cost a download, so nothing is read on a guess
};

// Reads all of `length` or fails: a short read would pass for the end of a file.
bool source_read(Source *source, void *buffer, size_t length, uint64_t offset, Pace pace, GError **error);
bool source_copy(Source *source, uint64_t offset, int fd, uint64_t fd_offset, uint64_t length,
                 GError **error);

// A range of a download, which the span holds a reference to.
typedef struct {
    Source *source;
    uint64_t offset, length;
} Span;

// An array of Span.
GArray *source_spans_new(void);
// Appends the ranges of downloads that a read needs, whether or not they have arrived.
void source_locate(Source *source, uint64_t offset, uint64_t length, GArray *spans);
// Waits until all of them have arrived.
bool source_get_spans(const GArray *spans, GError **error);

Source *source_ref(Source *source);
void source_unref(Source *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Source, source_unref)
