#include "source/filter.h"

#include "base/libarchive.h"
#include "base/limits.h"

#include <inttypes.h>
#include <string.h>

#define STEP (64 * KIB)
#define XZ_STREAM_HEADER 12

typedef struct {
    Decoder decoder;
    Source *file;
    struct archive *archive;
    GError *read_error;
    BlockCache *cache;
    uint64_t window, decoded;
    uint8_t input[STEP];
} FilterDecoder;

static la_ssize_t read_input(struct archive *archive G_GNUC_UNUSED, void *context, const void **data) {
    FilterDecoder *filter = context;
    size_t length = MIN(STEP, filter->file->size - filter->decoder.consumed);
    g_clear_error(&filter->read_error);
    if (!source_read(filter->file, filter->input, length, filter->decoder.consumed, PACE_WAIT,
                     &filter->read_error))
        return -1;
    filter->decoder.consumed += length;
    *data = filter->input;
    return (la_ssize_t)length;
}

static bool fail_filter(FilterDecoder *filter, GError **error) {
    const char *cause =
        filter->read_error ? filter->read_error->message : archive_error_string(filter->archive);
    return fail(error, EIO, "the compressed data is damaged or truncated before offset %" PRIu64 "%s%s",
                filter->decoder.consumed, cause ? ": " : "", cause ? cause : "");
}

static bool filter_next(Decoder *decoder, const uint8_t **data, size_t *length, GError **error) {
    FilterDecoder *filter = (FilterDecoder *)decoder;
    la_int64_t offset;
    int result = archive_read_data_block(filter->archive, (const void **)data, length, &offset);
    if (result != ARCHIVE_OK && result != ARCHIVE_EOF) return fail_filter(filter, error);
    if (result == ARCHIVE_EOF) *length = 0;
    // A small file touches little of a large window.
    filter->decoded += *length;
    return decoder_reserve_window(decoder, filter->cache, MIN(filter->decoded, filter->window),
                                  filter->window, error);
}

// The last filter of xz's first block is LZMA2: its number, the size of its settings, and the window.
static uint64_t xz_window(const uint8_t *head) {
    const uint8_t *block = head + XZ_STREAM_HEADER;
    for (int at = *block * 4 - 3; at >= 2; at--)
        if (block[at] == 0x21 && block[at + 1] == 1 && block[at + 2] <= 40)
            return (uint64_t)(2 | (block[at + 2] & 1)) << (block[at + 2] / 2 + 11);
    return 0;
}

// libarchive neither reports nor limits the memory of its decoders.
static uint64_t declared_window(const FilterDecoder *filter) {
    uint8_t head[XZ_STREAM_HEADER + KIB] = "";
    source_read(filter->file, head, MIN(sizeof head, filter->file->size), 0, PACE_WAIT, NULL);
    switch (archive_filter_code(filter->archive, 0)) {
    case ARCHIVE_FILTER_XZ: return xz_window(head);
    case ARCHIVE_FILTER_LZMA:
        return (uint64_t)(head[1] | head[2] << 8 | head[3] << 16) | (uint64_t)head[4] << 24;
    case ARCHIVE_FILTER_LZIP: return (uint64_t)1 << (head[5] & 31);
    case ARCHIVE_FILTER_LZ4: return 2 * (KIB << 2 * (head[5] >> 4 & 7)) / 4; // a block in, and a block out
    default: return 0;
    }
}

static void filter_free(Decoder *decoder) {
    FilterDecoder *filter = (FilterDecoder *)decoder;
    archive_read_free(filter->archive);
    g_clear_error(&filter->read_error);
    g_free(filter);
}

// One by one: a filter that libarchive was built without would start an outside program.
static struct archive *new_reader(void) {
    int (*const filters[])(struct archive *) = {
        archive_read_support_filter_xz,   archive_read_support_filter_lzma,
        archive_read_support_filter_lzip, archive_read_support_filter_bzip2,
        archive_read_support_filter_lz4,  archive_read_support_filter_compress,
    };
    struct archive *archive = archive_read_new();
    for (size_t i = 0; i < G_N_ELEMENTS(filters); i++) {
        struct archive *trial = archive_read_new();
        if (filters[i](trial) == ARCHIVE_OK) filters[i](archive);
        archive_read_free(trial);
    }
    archive_read_support_format_raw(archive);
    return archive;
}

bool filter_decoder_open(BlockCache *cache, Source *file, Decoder **decoder, GError **error) {
    FilterDecoder *filter = g_new0(FilterDecoder, 1);
    filter->decoder = (Decoder){filter_next, filter_free, .frames = g_array_new(false, false, sizeof(Frame)),
                                .too_coarse = true};
    g_autoptr(Decoder) owned = &filter->decoder;
    filter->file = file;
    filter->archive = new_reader();
    struct archive_entry *entry;
    if (archive_read_open(filter->archive, filter, NULL, read_input, NULL) != ARCHIVE_OK ||
        archive_read_next_header(filter->archive, &entry) != ARCHIVE_OK)
        return fail_filter(filter, error);
    filter->cache = cache;
    filter->window = declared_window(filter);
    *decoder = archive_filter_count(filter->archive) > 1 ? g_steal_pointer(&owned) : NULL;
    return true;
}
