#include "source/gzip_stream.h"

#include <inttypes.h>
#include <string.h>

// With the rest of its block, this makes a piece two of the 32 KiB blocks that gzip gives to dense data.
#define SMALLEST_PIECE (48 * KIB)
// Pieces change threads in batches, since a wake-up costs as much as decoding 20 KiB.
#define BATCH_SIZE (512 * KIB)
#define BATCH_PIECES 256
#define BATCHES 3
// The largest extra field, with room for a name and a comment.
#define LONGEST_HEADER (72 * KIB)

typedef struct {
    GzipPiece pieces[BATCH_PIECES];
    size_t count, used;
    bool last;
    GError *fault; // reported once the bytes before it have been, so that the right member is blamed
    uint8_t data[GZIP_WINDOW + BATCH_SIZE + GZIP_LARGEST_PIECE];
} Batch;

struct GzipStream {
    Batch batches[BATCHES];
    GThread *thread;
    size_t given; // pieces of the caller's batch

    Inflater inflater; // these belong to the thread that decodes
    uint64_t next_member;
    PieceStart next_start;
    bool stopping; // the current block is final only because we said so

    GMutex lock; // guards the rest
    GCond changed;
    uint64_t filled, finished; // counts of batches
    bool closing;
};

bool gzip_detect(const uint8_t *head, size_t length) {
    return length >= 3 && !memcmp(head, "\x1f\x8b\x08", 3);
}

// Returns false without an error at the end of the file.
static bool start_member(GzipStream *stream, GError **error) {
    Inflater *inflater = &stream->inflater;
    uint64_t offset = stream->next_member;
    if (!inflater_seek(inflater, offset, CLAMP(inflater->end - offset, 1, LONGEST_HEADER), error) ||
        !gzip_detect(inflater->state.next_in, inflater->state.avail_in))
        return false;
    struct isal_gzip_header header;
    isal_gzip_header_init(&header);
    return isal_read_gzip_header(&inflater->state, &header) == ISAL_DECOMP_OK ||
           fail(error, EIO, "the gzip header at offset %" PRIu64 " is damaged", offset);
}

static bool end_member(GzipStream *stream, GzipPiece *piece, GError **error) {
    uint32_t trailer[GZIP_TRAILER_SIZE / sizeof(uint32_t)];
    if (!source_read(stream->inflater.file, trailer, sizeof trailer, piece->end, PACE_WAIT, error))
        return false;
    piece->ends_member = true;
    piece->crc = GUINT32_FROM_LE(trailer[0]);
    piece->member_size = GUINT32_FROM_LE(trailer[1]);
    stream->next_member = piece->end + sizeof trailer;
    stream->next_start = PIECE_STARTS_MEMBER;
    return true;
}

static bool decode_piece(GzipStream *stream, GzipPiece *piece, uint8_t *data, GError **error) {
    Inflater *inflater = &stream->inflater;
    uint64_t bit = inflater_bit(inflater);
    *piece = (GzipPiece){data, .start = stream->next_start, .first_bit = bit, .end = bit / 8};
    // Decoding goes on from a block just as a later read will, so the member's CRC vouches for the position.
    if (piece->start == PIECE_STARTS_BLOCK && !inflater_resume(inflater, bit, data - GZIP_WINDOW, error))
        return false;
    if (!inflater_read(inflater, data, piece->start == PIECE_CONTINUES ? 1 : SMALLEST_PIECE, &piece->size,
                       error))
        return false;
    while (!inflater_has_finished(inflater) && piece->size < GZIP_LARGEST_PIECE) {
        stream->stopping = stream->stopping || inflater_stop_after_block(inflater);
        size_t step = MIN(GZIP_LARGEST_PIECE - piece->size, stream->stopping ? SIZE_MAX : GZIP_WINDOW);
        if (!inflater_read(inflater, data + piece->size, step, &piece->size, error)) return false;
    }
    piece->end = (inflater_bit(inflater) + 7) / 8;
    if (inflater_has_finished(inflater) && !stream->stopping) return end_member(stream, piece, error);
    stream->next_start = inflater_has_finished(inflater) ? PIECE_STARTS_BLOCK : PIECE_CONTINUES;
    stream->stopping &= !inflater_has_finished(inflater);
    return true;
}

// Returns whether there is more.
static bool fill(GzipStream *stream, uint64_t number) {
    Batch *batch = &stream->batches[number % BATCHES];
    const Batch *before = &stream->batches[(number + BATCHES - 1) % BATCHES];
    memcpy(batch->data, before->data + before->used, GZIP_WINDOW);
    for (batch->count = batch->used = 0; batch->count < BATCH_PIECES && batch->used < BATCH_SIZE;) {
        if ((batch->last = stream->next_start == PIECE_STARTS_MEMBER && !start_member(stream, &batch->fault)))
            break;
        GzipPiece *piece = &batch->pieces[batch->count++];
        batch->last = !decode_piece(stream, piece, batch->data + GZIP_WINDOW + batch->used, &batch->fault);
        batch->used += piece->size;
        if ((piece->damaged = batch->last)) break;
    }
    return !batch->last;
}

static void *decode_ahead(void *context) {
    GzipStream *stream = context;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stream->lock);
    for (bool more = true; more && !stream->closing;) {
        if (stream->filled - stream->finished == BATCHES) {
            g_cond_wait(&stream->changed, &stream->lock);
            continue;
        }
        g_mutex_unlock(&stream->lock);
        more = fill(stream, stream->filled);
        g_mutex_lock(&stream->lock);
        stream->filled++;
        g_cond_signal(&stream->changed);
    }
    return NULL;
}

static void next_batch(GzipStream *stream) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stream->lock);
    if (!stream->thread) stream->thread = g_thread_new("gunzip", decode_ahead, stream);
    stream->finished++;
    stream->given = 0;
    g_cond_signal(&stream->changed);
    while (stream->filled == stream->finished) g_cond_wait(&stream->changed, &stream->lock);
}

GzipStream *gzip_stream_new(Source *file) {
    GzipStream *stream = g_new0(GzipStream, 1);
    inflater_init(&stream->inflater, file, file->size, PACE_WAIT);
    fill(stream, stream->filled++); // all that a small file has, and all that a probe reads
    return stream;
}

bool gzip_stream_next(GzipStream *stream, const GzipPiece **piece, GError **error) {
    for (;; next_batch(stream)) {
        const Batch *batch = &stream->batches[stream->finished % BATCHES];
        *piece = stream->given < batch->count ? &batch->pieces[stream->given++] : NULL;
        if (*piece) return true;
        if (batch->last)
            return !batch->fault || fail(error, error_code(batch->fault), "%s", batch->fault->message);
    }
}

void gzip_stream_free(GzipStream *stream) {
    g_mutex_lock(&stream->lock);
    stream->closing = true;
    g_cond_signal(&stream->changed);
    g_mutex_unlock(&stream->lock);
    if (stream->thread) g_thread_join(stream->thread);
    for (size_t i = 0; i < BATCHES; i++) g_clear_error(&stream->batches[i].fault);
    g_free(stream);
}
