#include "source/zstd.h"

#include "base/hash.h"
#include "base/limits.h"

#include <inttypes.h>
#define ZSTD_STATIC_LINKING_ONLY // for ZSTD_getFrameHeader, the only way to learn a window's size
#include <zstd.h>

#define STEP (128 * KIB)
#define MAX_LEADING_SKIPPABLE_FRAMES 16

typedef struct {
    Decoder decoder;
    Store *store;
    Source *file;
    ZSTD_DCtx *context;
    XXH3_state_t *hash;
    bool in_frame;
    Frame frame;
    uint64_t frame_size;
    ZSTD_inBuffer in;
    uint8_t input[STEP], output[STEP];
} ZstdDecoder;

bool zstd_detect(Source *file) {
    uint32_t head[2];
    uint64_t offset = 0;
    for (int i = 0; i < MAX_LEADING_SKIPPABLE_FRAMES; i++, offset += sizeof head + head[1]) {
        if (!source_read(file, head, sizeof head, offset, PACE_WAIT, NULL)) return false;
        if ((head[0] & ZSTD_MAGIC_SKIPPABLE_MASK) != ZSTD_MAGIC_SKIPPABLE_START) break;
    }
    return head[0] == ZSTD_MAGICNUMBER;
}

uint64_t zstd_frame_limit(Store *store) {
    return MIN(LIMIT_FRAME, block_cache_stats(store->blocks).capacity / 4);
}

static bool start_frame(ZstdDecoder *zstd, GError **error) {
    uint8_t head[ZSTD_FRAMEHEADERSIZE_MAX];
    uint64_t offset = zstd->decoder.consumed;
    size_t length = MIN(sizeof head, zstd->file->size - offset);
    ZSTD_frameHeader header;
    if (!source_read(zstd->file, head, length, offset, PACE_WAIT, error)) return false;
    if (ZSTD_getFrameHeader(&header, head, length))
        return fail(error, EIO, "damaged or truncated: no zstd frame starts at offset %" PRIu64, offset);
    zstd->frame = (Frame){.start = zstd->frame.start + zstd->frame_size, .stored_at = offset};
    zstd->frame_size = 0;
    zstd->in_frame = true;
    XXH3_64bits_reset(zstd->hash);
    uint64_t window =
        header.frameType == ZSTD_skippableFrame ? 0 : MIN(header.windowSize, header.frameContentSize);
    return decoder_reserve_window(&zstd->decoder, zstd->store->blocks, window, window, error);
}

static void end_frame(ZstdDecoder *zstd) {
    uint64_t stored_size = zstd->decoder.consumed - zstd->frame.stored_at;
    zstd->in_frame = false;
    if (!zstd->frame_size) return;
    zstd->decoder.too_coarse |= stored_size > ZSTD_COMPRESSBOUND(LIMIT_FRAME);
    if (zstd->decoder.too_coarse) return;
    zstd->frame.size = (uint32_t)zstd->frame_size;
    zstd->frame.stored_size = (uint32_t)stored_size;
    zstd->frame.checksum = XXH3_64bits_digest(zstd->hash);
    g_array_append_val(zstd->decoder.frames, zstd->frame);
}

static bool decode_step(ZstdDecoder *zstd, ZSTD_outBuffer *out, GError **error) {
    Decoder *decoder = &zstd->decoder;
    if (zstd->in.pos == zstd->in.size) {
        zstd->in = (ZSTD_inBuffer){zstd->input, MIN(STEP, zstd->file->size - decoder->consumed), 0};
        if (!source_read(zstd->file, zstd->input, zstd->in.size, decoder->consumed, PACE_WAIT, error))
            return false;
    }
    size_t before = zstd->in.pos, result = ZSTD_decompressStream(zstd->context, out, &zstd->in);
    if (ZSTD_isError(result))
        return fail(error, EIO, "the zstd data is damaged after offset %" PRIu64 ": %s", decoder->consumed,
                    ZSTD_getErrorName(result));
    if (result && !zstd->in.size && !out->pos)
        return fail(error, EIO, "truncated: the zstd data stops at offset %" PRIu64, decoder->consumed);
    decoder->consumed += zstd->in.pos - before;
    zstd->frame_size += out->pos;
    decoder->too_coarse |= zstd->frame_size > zstd_frame_limit(zstd->store);
    if (!decoder->too_coarse) XXH3_64bits_update(zstd->hash, out->dst, out->pos);
    if (!result) end_frame(zstd);
    return true;
}

static bool zstd_next(Decoder *decoder, const uint8_t **data, size_t *length, GError **error) {
    ZstdDecoder *zstd = (ZstdDecoder *)decoder;
    ZSTD_outBuffer out = {zstd->output, STEP, 0};
    while (!out.pos && (zstd->in_frame || decoder->consumed < zstd->file->size))
        if ((!zstd->in_frame && !start_frame(zstd, error)) || !decode_step(zstd, &out, error)) return false;
    *data = zstd->output;
    *length = out.pos;
    return true;
}

static void zstd_free(Decoder *decoder) {
    ZstdDecoder *zstd = (ZstdDecoder *)decoder;
    ZSTD_freeDCtx(zstd->context);
    XXH3_freeState(zstd->hash);
    g_free(zstd);
}

Decoder *zstd_decoder_new(Store *store, Source *file) {
    ZstdDecoder *zstd = g_new0(ZstdDecoder, 1);
    zstd->decoder =
        (Decoder){zstd_next, zstd_free, CODEC_ZSTD, .frames = g_array_new(false, false, sizeof(Frame))};
    zstd->store = store;
    zstd->file = file;
    zstd->context = ZSTD_createDCtx();
    zstd->hash = XXH3_createState();
    ZSTD_DCtx_setParameter(zstd->context, ZSTD_d_windowLogMax, ZSTD_WINDOWLOG_MAX);
    return &zstd->decoder;
}

static void free_encoder(void *context) {
    ZSTD_freeCCtx(context);
}

size_t zstd_encode(const void *data, size_t size, void *stored, size_t room, int level, bool checksum) {
    static GPrivate thread_context = G_PRIVATE_INIT(free_encoder);
    if (!g_private_get(&thread_context)) g_private_set(&thread_context, ZSTD_createCCtx());
    ZSTD_CCtx *context = g_private_get(&thread_context);
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, checksum);
    size_t length = ZSTD_compress2(context, stored, room, data, size);
    if (ZSTD_isError(length)) g_error("zstd ran out of memory");
    return length;
}

static void free_context(void *context) {
    ZSTD_freeDCtx(context);
}

bool zstd_decode(const void *stored, size_t stored_size, void *data, size_t size, GError **error) {
    static GPrivate thread_context = G_PRIVATE_INIT(free_context);
    if (!g_private_get(&thread_context)) g_private_set(&thread_context, ZSTD_createDCtx());
    size_t result = ZSTD_decompressDCtx(g_private_get(&thread_context), data, size, stored, stored_size);
    return result == size ||
           fail(error, EIO, "damaged: %s", ZSTD_isError(result) ? ZSTD_getErrorName(result) : "wrong size");
}
