#include "bundle/trailer.h"

#include "base/hash.h"
#include "base/io.h"
#include "base/limits.h"
#include "bundle/tar_header.h"
#include "source/zstd.h"

#include <inttypes.h>
#include <string.h>
#include <zstd.h>

#define FOOTER_MAGIC "BFSPACKD"
#define FOOTER_VERSION 1
#define INDEX_LEVEL 1
#define INDEX_FRAME_MAGIC 0x184D2A5BU
#define SEEK_TABLE_MAGIC 0x184D2A5EU
#define SEEKABLE_MAGIC 0x8F92EAB1U

typedef struct {
    char magic[8];
    uint64_t version;
    uint64_t at;          // of this footer: a bundle that was joined to another has moved
    uint64_t data_end;    // of the last frame
    uint64_t stored_size; // of the compressed index, which ends at the footer
    uint64_t size, checksum;
} Footer;

typedef struct __attribute__((packed)) {
    uint32_t frames;
    uint8_t descriptor;
    uint32_t magic;
} SeekFooter;

typedef struct {
    uint32_t first, second;
} Pair;

static void append(GByteArray *bytes, const void *data, size_t length) {
    g_byte_array_append(bytes, data, (guint)length);
}

static void append_repeated(GByteArray *bytes, char byte, size_t count) {
    g_byte_array_set_size(bytes, bytes->len + (guint)count);
    memset(bytes->data + bytes->len - count, byte, count);
}

static void append_seek_table(GByteArray *trailer, const Index *index) {
    g_autoptr(GBytes) table = index_frames(index);
    const Frame *frames = g_bytes_get_data(table, NULL);
    uint32_t count = (uint32_t)(g_bytes_get_size(table) / sizeof(Frame)), index_frame_size = trailer->len;
    append(trailer, &(Pair){SEEK_TABLE_MAGIC, (uint32_t)((count + 1) * sizeof(Pair) + sizeof(SeekFooter))},
           sizeof(Pair));
    for (uint32_t i = 0; i < count; i++)
        append(trailer, &(Pair){frames[i].stored_size, frames[i].size}, sizeof(Pair));
    append(trailer, &(Pair){index_frame_size, 0}, sizeof(Pair));
    append(trailer, &(SeekFooter){count + 1, 0, SEEKABLE_MAGIC}, sizeof(SeekFooter));
}

// The record fills whole blocks, so that the footer lies at a known distance from the end of the file.
static void append_comment_start(GByteArray *trailer, size_t payload) {
    uint64_t size = tar_padded(payload + strlen("18446744073709551615 comment=\n"));
    g_autofree char *key = g_strdup_printf("%" PRIu64 " comment=", size);
    tar_header_append_global(trailer, size);
    append(trailer, key, strlen(key));
    append_repeated(trailer, ' ', size - strlen(key) - payload - 1);
}

bool trailer_write(int fd, const Index *index, GError **error) {
    size_t size = g_bytes_get_size(index->bytes);
    g_autofree void *stored = g_malloc(ZSTD_compressBound(size));
    Footer footer = {FOOTER_MAGIC, FOOTER_VERSION, .data_end = (uint64_t)lseek(fd, 0, SEEK_CUR), .size = size,
                     .checksum = hash_bytes(index->header, size)};
    footer.stored_size = ZSTD_compress(stored, ZSTD_compressBound(size), index->header, size, INDEX_LEVEL);
    if (ZSTD_isError(footer.stored_size)) return fail_code(error, ENOMEM);
    bool zstd = index->header->codec == CODEC_ZSTD;
    g_autoptr(GByteArray) trailer = g_byte_array_new();
    if (zstd)
        append(trailer, &(Pair){INDEX_FRAME_MAGIC, (uint32_t)(footer.stored_size + sizeof footer)},
               sizeof(Pair));
    else
        append_comment_start(trailer, footer.stored_size + sizeof footer);
    append(trailer, stored, footer.stored_size);
    footer.at = footer.data_end + trailer->len;
    append(trailer, &footer, sizeof footer);
    if (zstd) {
        append_seek_table(trailer, index);
    } else {
        append(trailer, "\n", 1);
        append_repeated(trailer, 0, TAR_END_MARKER);
    }
    return io_write(fd, trailer->data, trailer->len) || fail_errno(error, "cannot write");
}

// `tar -r` writes over the end marker, and may leave the old trailer behind its new members.
static bool check_end_marker(Source *file, uint64_t data_end, bool *intact, GError **error) {
    static const uint8_t zeros[TAR_END_MARKER];
    uint8_t marker[TAR_END_MARKER];
    if (!source_read(file, marker, sizeof marker, data_end - sizeof marker, PACE_WAIT, error)) return false;
    *intact = !memcmp(marker, zeros, sizeof marker);
    return true;
}

static bool find_footer(Source *file, Footer *footer, bool *found, GError **error) {
    SeekFooter seek;
    *found = false;
    if (file->size < sizeof seek) return true;
    if (!source_read(file, &seek, sizeof seek, file->size - sizeof seek, PACE_WAIT, error)) return false;
    bool zstd = seek.magic == SEEKABLE_MAGIC;
    uint64_t distance = sizeof *footer + (zstd ? ((uint64_t)seek.frames + 1) * sizeof(Pair) + sizeof seek
                                               : 1 + TAR_END_MARKER);
    if (distance > file->size) return true;
    if (!source_read(file, footer, sizeof *footer, file->size - distance, PACE_WAIT, error)) return false;
    *found =
        !memcmp(footer->magic, FOOTER_MAGIC, sizeof footer->magic) && footer->at == file->size - distance;
    return !*found || zstd || check_end_marker(file, footer->data_end, found, error);
}

bool trailer_read(Source *file, GBytes **index, GError **error) {
    Footer footer;
    bool found;
    *index = NULL;
    if (!find_footer(file, &footer, &found, error)) return false;
    if (!found) return true;
    if (footer.version != FOOTER_VERSION)
        return fail(error, ENOTSUP,
                    "its footer at offset %" PRIu64 " has format %" PRIu64 "; upgrade bundlefs to read it",
                    footer.at, footer.version);
    if (footer.size > LIMIT_INDEX)
        return fail(error, EIO,
                    "its index, which ends at offset %" PRIu64
                    ", is damaged, or larger than the limit of 3 GiB",
                    footer.at);
    if (footer.stored_size <= MIN(footer.at, LIMIT_INDEX) &&
        zstd_could_decode_to(footer.stored_size, footer.size)) {
        g_autofree void *stored = g_try_malloc(footer.stored_size + 1),
                        *bytes = g_try_malloc(footer.size + 1);
        if (!stored || !bytes)
            return fail(error, ENOMEM, "its index, which ends at offset %" PRIu64 ", does not fit in memory",
                        footer.at);
        if (!source_read(file, stored, footer.stored_size, footer.at - footer.stored_size, PACE_WAIT, error))
            return false;
        if (zstd_decode(stored, footer.stored_size, bytes, footer.size, NULL) &&
            hash_bytes(bytes, footer.size) == footer.checksum)
            *index = g_bytes_new_take(g_steal_pointer(&bytes), footer.size);
    }
    return *index || fail(error, EIO, "its index, which ends at offset %" PRIu64 ", is damaged", footer.at);
}
