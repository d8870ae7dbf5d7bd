#include "source/gzip.h"

#include "base/hash.h"
#include "base/io.h"
#include "base/limits.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <string.h>

#define INPUT_STEP (128 * KIB)
// A random read decodes about this much, and each costs a window in the index.
#define CHECKPOINT_SPACING (448 * KIB)
#define MAX_FRAME (640 * KIB)
#define TRAILER_SIZE 8
// The largest extra field, with room for a name and a comment.
#define LONGEST_HEADER (72 * KIB)

// A raw deflate stream read from part of a file.
typedef struct {
    struct inflate_state state;
    Source *file;
    Pace pace;
    uint64_t next, end; // what is still to be read into `input`
    size_t loaded;      // bytes of `input`, which end at `next`
    uint8_t input[INPUT_STEP];
} Inflater;

typedef struct {
    Decoder decoder;
    Inflater inflater;
    int windows_fd;
    uint32_t windows;
    Frame frame; // the next one
    bool in_member;
    bool stopping; // the current block is final only because we said so
    uint32_t crc;
    uint64_t member_size;
    GError *fault; // reported once the bytes before it have been, so that the right member is blamed
    uint8_t output[GZIP_WINDOW + MAX_FRAME]; // the bytes before the frame, then the frame
} GzipDecoder;

bool gzip_detect(const uint8_t *head, size_t length) {
    return length >= 3 && !memcmp(head, "\x1f\x8b\x08", 3);
}

static bool refill(Inflater *inflater, GError **error) {
    if (inflater->state.avail_in) return true;
    size_t length = MIN(inflater->end - inflater->next, INPUT_STEP);
    if (!source_read(inflater->file, inflater->input, length, inflater->next, inflater->pace, error))
        return false;
    inflater->next += length;
    inflater->loaded = length;
    inflater->state.next_in = inflater->input;
    inflater->state.avail_in = (uint32_t)length;
    return true;
}

static uint64_t bit_position(const Inflater *inflater) {
    return (inflater->next - inflater->state.avail_in) * 8 - (uint64_t)inflater->state.read_in_length;
}

// Keeps the input that is loaded, if at least `wanted` bytes of it follow the offset.
static bool seek(Inflater *inflater, uint64_t offset, size_t wanted, GError **error) {
    isal_inflate_init(&inflater->state);
    if (offset + wanted <= inflater->next && inflater->next - offset <= inflater->loaded) {
        inflater->state.avail_in = (uint32_t)(inflater->next - offset);
        inflater->state.next_in = inflater->input + inflater->loaded - inflater->state.avail_in;
        return true;
    }
    inflater->next = MIN(offset, inflater->end);
    return refill(inflater, error);
}

static bool resume(Inflater *inflater, const Frame *frame, const uint8_t *window, GError **error) {
    struct inflate_state *state = &inflater->state;
    if (!seek(inflater, frame->stored_at, 1, error)) return false;
    if (frame->used_bits && state->avail_in) {
        state->read_in = (uint64_t)*state->next_in++ >> frame->used_bits;
        state->read_in_length = 8 - (int)frame->used_bits;
        state->avail_in--;
    }
    if (window) isal_inflate_set_dict(state, (uint8_t *)window, GZIP_WINDOW);
    return true;
}

// Stops early only at the end of a final block. `produced` counts on from its value.
static bool inflate_into(Inflater *inflater, uint8_t *data, size_t length, uint32_t *produced,
                         GError **error) {
    struct inflate_state *state = &inflater->state;
    state->next_out = data;
    state->avail_out = (uint32_t)length;
    while (state->avail_out && state->block_state != ISAL_BLOCK_FINISH) {
        if (!refill(inflater, error)) return false;
        uint32_t room = state->avail_out, available = state->avail_in;
        int result = isal_inflate(state);
        *produced += room - state->avail_out;
        if (result < 0)
            return fail(error, EIO, "the gzip data is damaged near offset %" PRIu64,
                        bit_position(inflater) / 8);
        if (!available && state->avail_out == room && state->block_state != ISAL_BLOCK_FINISH)
            return fail(error, EIO, "truncated: the gzip data stops at offset %" PRIu64, inflater->end);
    }
    return true;
}

size_t gzip_scratch_size(void) {
    return sizeof(Inflater);
}

bool gzip_decode_frame(Source *file, const Frame *frame, const uint8_t *window, uint8_t *data,
                       uint8_t *scratch, Pace pace, GError **error) {
    Inflater *inflater = (Inflater *)scratch;
    inflater->file = file;
    inflater->pace = pace;
    inflater->next = inflater->loaded = 0;
    inflater->end = frame->stored_at + frame->stored_size;
    if (!resume(inflater, frame, window, error)) return false;
    uint32_t produced = 0;
    while (produced < frame->skip && inflater->state.block_state != ISAL_BLOCK_FINISH)
        if (!inflate_into(inflater, data, MIN(frame->skip - produced, frame->size), &produced, error))
            return false;
    return inflate_into(inflater, data, frame->size, &produced, error); // the checksum catches a short result
}

// Leaves `in_member` false at the end of the file. Like gzip, it ignores what follows the last member.
static bool start_member(GzipDecoder *gzip, GError **error) {
    Inflater *inflater = &gzip->inflater;
    if (!seek(inflater, gzip->decoder.consumed,
              MIN(LONGEST_HEADER, MAX(inflater->end - gzip->decoder.consumed, 1)), error))
        return false;
    if (!gzip_detect(inflater->state.next_in, inflater->state.avail_in)) return true;
    struct isal_gzip_header header;
    isal_gzip_header_init(&header);
    if (isal_read_gzip_header(&inflater->state, &header) != ISAL_DECOMP_OK)
        return fail(error, EIO, "the gzip header at offset %" PRIu64 " is damaged", gzip->decoder.consumed);
    gzip->frame = (Frame){.start = gzip->frame.start, .stored_at = bit_position(inflater) / 8};
    gzip->in_member = true;
    gzip->crc = 0;
    gzip->member_size = 0;
    return true;
}

static bool end_member(GzipDecoder *gzip, GError **error) {
    uint32_t trailer[TRAILER_SIZE / sizeof(uint32_t)];
    if (!source_read(gzip->inflater.file, trailer, TRAILER_SIZE, gzip->decoder.consumed, PACE_WAIT, error))
        return false;
    if (GUINT32_FROM_LE(trailer[0]) != gzip->crc ||
        GUINT32_FROM_LE(trailer[1]) != (uint32_t)gzip->member_size)
        return fail(error, EIO, "damaged: the gzip checksum at offset %" PRIu64 " is wrong",
                    gzip->decoder.consumed);
    gzip->decoder.consumed += TRAILER_SIZE;
    gzip->in_member = false;
    return true;
}

// Decoding goes on from the checkpoint just as a later read will, so the member's CRC vouches for it.
static bool save_checkpoint(GzipDecoder *gzip, const uint8_t *window, GError **error) {
    uint64_t position = bit_position(&gzip->inflater);
    gzip->frame = (Frame){.start = gzip->frame.start,
                          .stored_at = position / 8,
                          .used_bits = position % 8,
                          .window = ++gzip->windows};
    if (gzip->windows_fd >= 0 && !io_write(gzip->windows_fd, window, GZIP_WINDOW))
        return fail_errno(error, "cannot save the index");
    return resume(&gzip->inflater, &gzip->frame, window, error);
}

// ISA-L has no call to stop at the end of a block, but it stops there if told that the block is final.
static bool make_block_final(struct inflate_state *state) {
    if (state->bfinal || (state->block_state != ISAL_BLOCK_CODED && state->block_state != ISAL_BLOCK_TYPE0))
        return false;
    state->bfinal = 1;
    return true;
}

static bool decode_next_frame(GzipDecoder *gzip, GError **error) {
    Inflater *inflater = &gzip->inflater;
    Frame *frame = &gzip->frame;
    uint8_t *data = gzip->output + GZIP_WINDOW;
    frame->size = 0;
    if (!inflate_into(inflater, data, frame->skip ? 1 : CHECKPOINT_SPACING, &frame->size, error))
        return false;
    while (inflater->state.block_state != ISAL_BLOCK_FINISH && frame->size < MAX_FRAME) {
        gzip->stopping = gzip->stopping || make_block_final(&inflater->state);
        size_t step = MIN(MAX_FRAME - frame->size, gzip->stopping ? MAX_FRAME : GZIP_WINDOW);
        if (!inflate_into(inflater, data + frame->size, step, &frame->size, error)) return false;
    }
    gzip->decoder.consumed = (bit_position(inflater) + 7) / 8;
    // ISA-L looks a few bytes ahead of the symbol that it decodes.
    frame->stored_size =
        (uint32_t)(MIN(gzip->decoder.consumed + TRAILER_SIZE, inflater->end) - frame->stored_at);
    frame->checksum = hash_bytes(data, frame->size);
    gzip->crc = crc32_gzip_refl(gzip->crc, data, frame->size);
    gzip->member_size += frame->size;
    gzip->decoder.too_coarse |= MAX(frame->skip, gzip->decoder.consumed - frame->stored_at) > LIMIT_GZIP_SPAN;
    if (frame->size && !gzip->decoder.too_coarse) g_array_append_val(gzip->decoder.frames, *frame);
    return true;
}

static bool gzip_next(Decoder *decoder, const uint8_t **data, size_t *length, GError **error) {
    GzipDecoder *gzip = (GzipDecoder *)decoder;
    *data = gzip->output + GZIP_WINDOW;
    for (*length = 0; !*length;) {
        if (gzip->fault) return fail(error, error_code(gzip->fault), "%s", gzip->fault->message);
        if (!gzip->in_member && !start_member(gzip, error)) return false;
        if (!gzip->in_member) return true;
        bool decoded = decode_next_frame(gzip, &gzip->fault);
        *length = gzip->frame.size;
        if (!decoded) continue;
        gzip->frame.start += *length;
        gzip->frame.skip += (uint32_t)*length;
        memmove(gzip->output, gzip->output + *length, GZIP_WINDOW);
        if (gzip->inflater.state.block_state != ISAL_BLOCK_FINISH) continue;
        if (gzip->stopping)
            save_checkpoint(gzip, gzip->output, &gzip->fault);
        else
            end_member(gzip, &gzip->fault);
        gzip->stopping = false;
    }
    return true;
}

static void gzip_free(Decoder *decoder) {
    g_clear_error(&((GzipDecoder *)decoder)->fault);
    g_free(decoder);
}

Decoder *gzip_decoder_new(Source *file, int windows_fd) {
    GzipDecoder *gzip = g_new0(GzipDecoder, 1);
    gzip->decoder =
        (Decoder){gzip_next, gzip_free, CODEC_GZIP, .frames = g_array_new(false, false, sizeof(Frame))};
    gzip->inflater.file = file;
    gzip->inflater.pace = PACE_WAIT;
    gzip->inflater.end = file->size;
    gzip->windows_fd = windows_fd;
    return &gzip->decoder;
}
