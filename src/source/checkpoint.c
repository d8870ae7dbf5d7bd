#include "source/checkpoint.h"

#include "source/zstd.h"

#include <string.h>

#define PART ((size_t)128)
#define WINDOW_LEVEL 1

// Never 0. The first and last parts share one.
static uint8_t mark_of(size_t start) {
    return (uint8_t)(start / PART % UINT8_MAX + 1);
}

static void mark_part(uint8_t *restrict marked, const uint8_t *restrict part, uint8_t mark) {
    for (size_t i = 0; i < PART; i++) marked[i] = part[i] ^ mark;
}

// ISA-L does not tell which bytes it refers to. So each part of the window is marked by an exclusive or, and
// the marks are looked for in what is then decoded.
static bool find_used_marks(Checkpointer *work, Source *file, const GzipPiece *piece, bool *used,
                            GError **error) {
    for (size_t start = 0; start < GZIP_WINDOW; start += PART)
        mark_part(work->window + start, piece->data - GZIP_WINDOW + start, mark_of(start));
    uint32_t size = 0;
    inflater_init(&work->inflater, file, MIN(piece->end + GZIP_TRAILER_SIZE, file->size), PACE_WAIT);
    if (!inflater_resume(&work->inflater, piece->first_bit, work->window, error) ||
        !inflater_read(&work->inflater, work->saved, MIN(piece->size, GZIP_WINDOW), &size, error))
        return false;
    for (size_t start = 0; start < size; start += PART) {
        size_t end = MIN(start + PART, size);
        if (!memcmp(work->saved + start, piece->data + start, end - start)) continue;
        for (size_t i = start; i < end; i++) used[work->saved[i] ^ piece->data[i]] = true;
    }
    return true;
}

bool checkpoint_make(Checkpointer *work, Source *file, const GzipPiece *piece, uint32_t *size,
                     GError **error) {
    bool used[UINT8_MAX + 1] = {0}, any = false;
    if (!find_used_marks(work, file, piece, used, error)) return false;
    memset(work->window, 0, GZIP_WINDOW);
    for (size_t start = 0; start < GZIP_WINDOW; start += PART) {
        if (used[mark_of(start)]) memcpy(work->window + start, piece->data - GZIP_WINDOW + start, PART);
        any |= used[mark_of(start)];
    }
    *size = any ? (uint32_t)zstd_encode(work->window, GZIP_WINDOW, work->saved, sizeof work->saved,
                                        WINDOW_LEVEL, false)
                : 0;
    return true;
}

static bool load_window(Checkpointer *work, const Frame *frame, GBytes *windows, GError **error) {
    size_t size = 0, start = (size_t)frame->window_at * CHECKPOINT_ALIGNMENT;
    const uint8_t *saved = windows ? g_bytes_get_data(windows, &size) : NULL;
    if (start + frame->window_size > size) return fail(error, EIO, "its checkpoint is missing");
    return zstd_decode(saved + start, frame->window_size, work->window, GZIP_WINDOW, error);
}

bool checkpoint_decode_frame(Checkpointer *work, Source *file, const Frame *frame, GBytes *windows,
                             uint8_t *data, Pace pace, GError **error) {
    Inflater *inflater = &work->inflater;
    inflater_init(inflater, file, frame->stored_at + frame->stored_size, pace);
    if ((frame->window_size && !load_window(work, frame, windows, error)) ||
        !inflater_resume(inflater, frame->stored_at * 8 + frame->used_bits,
                         frame->window_size ? work->window : NULL, error))
        return false;
    uint32_t produced = 0;
    while (produced < frame->skip && !inflater_has_finished(inflater))
        if (!inflater_read(inflater, data, MIN(frame->skip - produced, frame->size), &produced, error))
            return false;
    return inflater_read(inflater, data, frame->size, &produced, error); // the checksum catches a short one
}
