#include "source/source.h"

#include "base/io.h"
#include "base/limits.h"
#include "source/download.h"

#include <inttypes.h>

#define COPY_STEP (256 * KIB)
#define MOST_WRONG_ANSWERS 3
// In a very small disk cache, readers evict each other's downloads until they take turns.
#define MOST_TRIES 30
#define TURN_MICROSECONDS 5000

static bool check_range(const Source *source, uint64_t offset, uint64_t length, GError **error) {
    return (offset <= source->size && length <= source->size - offset) ||
           fail(error, EIO,
                "truncated: %" PRIu64 " bytes are needed at offset %" PRIu64 ", but it ends at %" PRIu64,
                length, offset, source->size);
}

bool source_get_spans(const GArray *spans, GError **error) {
    for (guint i = 0; i < spans->len; i++) {
        const Span *span = &g_array_index(spans, Span, i);
        if (!download_get(span->source, (Range){span->offset, span->offset + span->length}, error))
            return false;
    }
    return true;
}

static bool distrust_spans(const GArray *spans) {
    bool any = false;
    for (guint i = 0; i < spans->len; i++) {
        const Span *span = &g_array_index(spans, Span, i);
        any |= download_distrust(span->source, (Range){span->offset, span->offset + span->length});
    }
    return any;
}

// Downloads only between tries at reading, so that it never waits for a server while it holds room in the
// block cache, or a frame that others want.
static bool read_downloading(Source *source, void *buffer, size_t length, uint64_t offset, GError **error) {
    g_autoptr(GArray) spans = NULL;
    for (int tries = 1, doubts = 0;; tries++) {
        g_autoptr(GError) cause = NULL;
        if (source->ops->read(source, buffer, length, offset, PACE_DISK, &cause)) return true;
        if (!spans) source_locate(source, offset, length, spans = source_spans_new());
        if (error_code(cause) != EWOULDBLOCK &&
            !(error_code(cause) == EIO && distrust_spans(spans) && ++doubts < MOST_WRONG_ANSWERS)) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
        if (tries > MOST_TRIES)
            return fail(error, EIO, "the disk cache does not keep what is downloaded; raise --disk-quota");
        if (tries > 2) g_usleep((gulong)g_random_int_range(0, tries * TURN_MICROSECONDS));
        if (!source_get_spans(spans, error)) return false;
    }
}

bool source_read(Source *source, void *buffer, size_t length, uint64_t offset, Pace pace, GError **error) {
    if (!length) return true;
    if (!check_range(source, offset, length, error)) return false;
    return pace == PACE_WAIT && source->ops->locate
               ? read_downloading(source, buffer, length, offset, error)
               : source->ops->read(source, buffer, length, offset, pace, error);
}

bool source_copy(Source *source, uint64_t offset, int fd, uint64_t fd_offset, uint64_t length,
                 GError **error) {
    if (!length) return true;
    if (!check_range(source, offset, length, error)) return false;
    if (source->ops->copy) return source->ops->copy(source, offset, fd, fd_offset, length, error);
    g_autofree char *buffer = g_malloc(MIN(length, COPY_STEP));
    for (uint64_t done = 0, step; done < length; done += step) {
        step = MIN(length - done, COPY_STEP);
        if (!source_read(source, buffer, step, offset + done, PACE_WAIT, error)) return false;
        if (!io_write_at(fd, buffer, step, fd_offset + done)) return fail_errno(error, "cannot write");
    }
    return true;
}

static void span_clear(void *span) {
    source_unref(((Span *)span)->source);
}

GArray *source_spans_new(void) {
    GArray *spans = g_array_new(false, false, sizeof(Span));
    g_array_set_clear_func(spans, span_clear);
    return spans;
}

void source_locate(Source *source, uint64_t offset, uint64_t length, GArray *spans) {
    if (source->ops->locate && length && offset < source->size)
        source->ops->locate(source, offset, MIN(length, source->size - offset), spans);
}

Source *source_ref(Source *source) {
    return g_atomic_rc_box_acquire(source);
}

void source_unref(Source *source) {
    g_atomic_rc_box_release_full(source, source->ops->clear);
}
