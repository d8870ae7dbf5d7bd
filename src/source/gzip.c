#include "source/gzip.h"

#include "base/hash.h"
#include "base/io.h"
#include "source/checkpoint.h"

#include <inttypes.h>
#include <isa-l/crc.h>

// Windows may take a byte for this many of data. Text, which needs large ones, gets fewer checkpoints.
#define DATA_PER_WINDOW_BYTE 16

typedef struct {
    Decoder decoder;
    Source *file;
    GzipStream *stream;
    uint32_t crc, member_size;
    GError *fault; // reported once the bytes before it have been

    int windows_fd;
    uint64_t windows_size;
    Frame frame;        // the last one
    XXH3_state_t *hash; // of that
    Checkpointer checkpointer;
} GzipDecoder;

static void start_frame(GzipDecoder *gzip, Frame frame) {
    frame.start = gzip->frame.start + gzip->frame.size;
    frame.size = 0;
    gzip->frame = frame;
    XXH3_64bits_reset(gzip->hash);
    g_array_append_val(gzip->decoder.frames, frame);
}

static bool start_at_checkpoint(GzipDecoder *gzip, const GzipPiece *piece, uint32_t window_size,
                                GError **error) {
    if (!io_write_at(gzip->windows_fd, gzip->checkpointer.saved, window_size, gzip->windows_size))
        return fail(error, ENOSPC, "cannot save the index: %s", g_strerror(errno)); // it is kept elsewhere
    start_frame(gzip, (Frame){.stored_at = piece->first_bit / 8,
                              .used_bits = piece->first_bit % 8,
                              .window_at = (uint32_t)(gzip->windows_size / CHECKPOINT_ALIGNMENT),
                              .window_size = window_size});
    gzip->windows_size +=
        (window_size + CHECKPOINT_ALIGNMENT - 1ULL) / CHECKPOINT_ALIGNMENT * CHECKPOINT_ALIGNMENT;
    return true;
}

// A piece gets a checkpoint if that is affordable, and otherwise joins the frame before it.
static bool choose_frame(GzipDecoder *gzip, const GzipPiece *piece, GError **error) {
    if (piece->start == PIECE_STARTS_MEMBER) return start_at_checkpoint(gzip, piece, 0, error);
    Frame last = gzip->frame;
    bool fits = !last.skip && last.size + piece->size <= GZIP_LARGEST_PIECE;
    if (piece->start == PIECE_STARTS_BLOCK) {
        uint32_t size;
        if (!checkpoint_make(&gzip->checkpointer, gzip->file, piece, &size, error)) return false;
        if (!fits || gzip->windows_size + size <= (last.start + last.size) / DATA_PER_WINDOW_BYTE)
            return start_at_checkpoint(gzip, piece, size, error);
    }
    last.skip += last.size;
    if (!fits) start_frame(gzip, last);
    return true;
}

static bool add_to_frames(GzipDecoder *gzip, const GzipPiece *piece, GError **error) {
    Decoder *decoder = &gzip->decoder;
    Frame *frame = &gzip->frame;
    if (gzip->windows_fd < 0 || decoder->too_coarse || !piece->size) return true;
    if (!choose_frame(gzip, piece, error)) return false;
    XXH3_64bits_update(gzip->hash, piece->data, piece->size);
    frame->checksum = XXH3_64bits_digest(gzip->hash);
    frame->size += piece->size;
    // ISA-L looks a few bytes ahead of the symbol that it decodes.
    frame->stored_size = (uint32_t)(MIN(piece->end + GZIP_TRAILER_SIZE, gzip->file->size) - frame->stored_at);
    decoder->too_coarse = MAX(frame->skip, piece->end - frame->stored_at) > LIMIT_GZIP_SPAN ||
                          gzip->windows_size / CHECKPOINT_ALIGNMENT > UINT32_MAX;
    g_array_index(decoder->frames, Frame, decoder->frames->len - 1) = *frame;
    if (decoder->too_coarse) g_array_set_size(decoder->frames, 0);
    return true;
}

static bool check_member(GzipDecoder *gzip, const GzipPiece *piece, GError **error) {
    if (piece->start == PIECE_STARTS_MEMBER) gzip->crc = gzip->member_size = 0;
    gzip->crc = crc32_gzip_refl(gzip->crc, piece->data, piece->size);
    gzip->member_size += piece->size;
    return !piece->ends_member || (piece->crc == gzip->crc && piece->member_size == gzip->member_size) ||
           fail(error, EIO, "damaged: the gzip checksum at offset %" PRIu64 " is wrong", piece->end);
}

static bool gzip_next(Decoder *decoder, const uint8_t **data, size_t *length, GError **error) {
    GzipDecoder *gzip = (GzipDecoder *)decoder;
    const GzipPiece *piece;
    for (*data = gzip->checkpointer.saved, *length = 0; !*length;) {
        if (gzip->fault) return fail(error, error_code(gzip->fault), "%s", gzip->fault->message);
        if (!gzip_stream_next(gzip->stream, &piece, error)) return false;
        if (!piece) return true;
        *data = piece->data;
        *length = piece->size;
        decoder->consumed = piece->end + (piece->ends_member ? GZIP_TRAILER_SIZE : 0);
        if (!piece->damaged && add_to_frames(gzip, piece, &gzip->fault))
            check_member(gzip, piece, &gzip->fault);
    }
    return true;
}

static void gzip_free(Decoder *decoder) {
    GzipDecoder *gzip = (GzipDecoder *)decoder;
    gzip_stream_free(gzip->stream);
    XXH3_freeState(gzip->hash);
    g_clear_error(&gzip->fault);
    g_free(gzip);
}

Decoder *gzip_decoder_new(Source *file, int windows_fd) {
    GzipDecoder *gzip = g_new0(GzipDecoder, 1);
    gzip->decoder =
        (Decoder){gzip_next, gzip_free, CODEC_GZIP, .frames = g_array_new(false, false, sizeof(Frame))};
    gzip->file = file;
    gzip->stream = gzip_stream_new(file);
    gzip->windows_fd = windows_fd;
    gzip->hash = XXH3_createState();
    return &gzip->decoder;
}
