#include "source/framed.h"

#include "base/hash.h"
#include "base/limits.h"
#include "source/checkpoint.h"
#include "source/zstd.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

// Decoding this much takes about as long as handing the work to another thread.
#define QUICK_FRAME (256 * KIB)
#define QUICK_GZIP (128 * KIB)
#define WINDOWS_LEFT_MAPPED 8

typedef struct {
    Source source;
    Store *store;
    Source *file;
    Codec codec;
    GBytes *table, *windows;
    const Frame *frames;
    size_t count;
    uint64_t owner;
    atomic_uint windows_used;
} FramedSource;

typedef struct {
    FramedSource *framed;
    const Frame *frame;
    Pace pace;
} FrameJob;

static bool inflate_frame(const FrameJob *job, uint8_t *data, uint8_t *scratch, GError **error) {
    FramedSource *framed = job->framed;
    bool ok = checkpoint_decode_frame((Checkpointer *)scratch, framed->file, job->frame, framed->windows,
                                      data, job->pace, error);
    // Windows add up to a sixteenth of the data, and the kernel maps their neighbours too. Few may stay.
    if (ok && job->frame->window_size && ++framed->windows_used % WINDOWS_LEFT_MAPPED == 0)
        madvise((void *)g_bytes_get_data(framed->windows, NULL), g_bytes_get_size(framed->windows),
                MADV_DONTNEED);
    return ok;
}

static bool decode(const FrameJob *job, uint8_t *data, uint8_t *scratch, GError **error) {
    const Frame *frame = job->frame;
    Source *file = job->framed->file;
    switch (job->framed->codec) {
    case CODEC_GZIP: return inflate_frame(job, data, scratch, error);
    case CODEC_ZSTD:
        return source_read(file, scratch, frame->stored_size, frame->stored_at, job->pace, error) &&
               zstd_decode(scratch, frame->stored_size, data, frame->size, error);
    default: return source_read(file, data, frame->size, frame->stored_at, job->pace, error);
    }
}

static bool fill(void *context, uint8_t *data, uint8_t *scratch, GError **error) {
    const FrameJob *job = context;
    if (decode(job, data, scratch, error) && (hash_bytes(data, job->frame->size) == job->frame->checksum ||
                                              fail(error, EIO, "damaged: wrong checksum")))
        return true;
    return fail_within(error, "frame at offset %" PRIu64 ": ", job->frame->stored_at);
}

static const Frame *frame_at(const FramedSource *framed, uint64_t offset) {
    size_t low = 0, high = framed->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(framed->frames[middle].start <= offset ? &low : &high) = middle;
    }
    return &framed->frames[low];
}

static bool framed_read(Source *source, void *buffer, size_t length, uint64_t offset, Pace pace,
                        GError **error) {
    FramedSource *framed = (FramedSource *)source;
    uint8_t *next = buffer;
    for (const Frame *frame = frame_at(framed, offset); length; frame++) {
        FrameJob job = {framed, frame, pace};
        BlockRequest request = {
            .owner = framed->owner,
            .number = (uint64_t)(frame - framed->frames),
            .size = frame->size,
            .scratch_size = framed->codec == CODEC_GZIP   ? sizeof(Checkpointer)
                            : framed->codec == CODEC_ZSTD ? frame->stored_size
                                                          : 0,
            .fill = fill,
            .context = &job,
            .slow = framed->codec == CODEC_GZIP ? MAX(frame->skip + frame->size, length) > QUICK_GZIP
                                                : frame->size > QUICK_FRAME,
        };
        size_t within = offset - frame->start, step = MIN(length, frame->size - within);
        if (!block_cache_read(framed->store->blocks, &request, next, step, within, pace, error)) return false;
        next += step;
        offset += step;
        length -= step;
    }
    return true;
}

static void framed_locate(Source *source, uint64_t offset, uint64_t length, GArray *spans) {
    const FramedSource *framed = (FramedSource *)source;
    const Frame *first = frame_at(framed, offset), *last = frame_at(framed, offset + length - 1);
    source_locate(framed->file, first->stored_at, last->stored_at + last->stored_size - first->stored_at,
                  spans);
}

static void framed_clear(void *source) {
    FramedSource *framed = source;
    g_bytes_unref(framed->table);
    g_bytes_unref(framed->windows);
    source_unref(framed->file); // last, so that the pool frees an import's blocks, and not its unmapping
}

Source *framed_source_new(Store *store, Source *file, Codec codec, GBytes *frames, GBytes *windows) {
    static const SourceOps ops = {.read = framed_read, .locate = framed_locate, .clear = framed_clear};
    FramedSource *framed = g_atomic_rc_box_new0(FramedSource);
    framed->store = store;
    framed->file = source_ref(file);
    framed->codec = codec;
    framed->table = g_bytes_ref(frames);
    framed->windows = windows ? g_bytes_ref(windows) : NULL;
    framed->frames = g_bytes_get_data(frames, NULL);
    framed->count = g_bytes_get_size(frames) / sizeof(Frame);
    framed->owner = block_cache_new_owner(store->blocks);
    const Frame *last = framed->count ? &framed->frames[framed->count - 1] : NULL;
    framed->source = (Source){&ops, last ? last->start + last->size : 0, file->remote};
    return &framed->source;
}
