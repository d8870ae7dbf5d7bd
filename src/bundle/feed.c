#include "bundle/feed.h"

#include "base/limits.h"
#include "base/text.h"
#include "bundle/tar_header.h"
#include "source/filter.h"
#include "source/gzip.h"
#include "source/zstd.h"

#include <stdio.h>
#include <string.h>

// Reads start small after each skip, which is all that a scan of large members needs, and then grow.
#define FIRST_READ (2 * KIB)
#define LARGEST_READ (64 * KIB)
// tar pads an archive with zeros to a whole record; this covers the largest records in use.
#define PADDING_CHECKED (2 * MIB)

struct Feed {
    Source *file;
    Decoder *decoder;
    Progress *progress;
    GError *error;
    bool in_place;
    uint64_t position;
    uint64_t data_end; // just after the last byte seen that is not zero
    uint64_t ignored_end;
    uint64_t header_limit; // where a cpio header must have ended; 0 outside headers
    size_t step;
    uint8_t buffer[LARGEST_READ];
};

static bool open_decoder(Store *store, Source *file, int windows_fd, Decoder **decoder, GError **error) {
    uint8_t head[TAR_BLOCK] = "";
    size_t length = MIN(sizeof head, file->size);
    if (!source_read(file, head, length, 0, PACE_WAIT, error)) return false;
    // First, because a member's name may begin like a compression's magic number.
    if (tar_header_detect(head)) return true;
    *decoder = gzip_detect(head, length) ? gzip_decoder_new(file, windows_fd)
               : zstd_detect(file)       ? zstd_decoder_new(store, file)
                                         : NULL;
    return *decoder || filter_decoder_open(store->blocks, file, decoder, error);
}

Feed *feed_new(Store *store, Source *file, int windows_fd, Progress *progress, GError **error) {
    Decoder *decoder = NULL;
    if (!open_decoder(store, file, windows_fd, &decoder, error)) return NULL;
    Feed *feed = g_new0(Feed, 1);
    feed->file = file;
    feed->decoder = decoder;
    feed->progress = progress;
    feed->step = FIRST_READ;
    return feed;
}

static size_t length_without_padding(const uint8_t *data, size_t length) {
    static const uint8_t zeros[TAR_BLOCK];
    while (length >= sizeof zeros && !memcmp(data + length - sizeof zeros, zeros, sizeof zeros))
        length -= sizeof zeros;
    while (length && !data[length - 1]) length--;
    return length;
}

bool feed_check_import_size(const Source *file, uint64_t size, GError **error) {
    if (size <= LIMIT_IMPORT || (size - 1) / LIMIT_IMPORT_RATIO < file->size) return true;
    g_autofree char *limit = text_format_size(LIMIT_IMPORT);
    return fail(
        error, E2BIG,
        "it expands to more than %d times its size, and to more than the limit of %s for such an import",
        LIMIT_IMPORT_RATIO, limit);
}

static bool next(Feed *feed, const uint8_t **data, size_t *length, GError **error) {
    if (feed->decoder) {
        if (!feed->decoder->next(feed->decoder, data, length, error)) return false;
        if (feed->in_place && feed->decoder->too_coarse) return fail_code(error, ESPIPE);
        if (!feed->in_place && !feed_check_import_size(feed->file, feed->position, error)) return false;
    } else {
        *data = feed->buffer;
        *length = MIN(feed->step, feed->file->size - feed->position);
        if (feed->position + *length > feed->ignored_end &&
            !source_read(feed->file, feed->buffer, *length, feed->position, PACE_WAIT, error))
            return false;
        feed->step = MIN(feed->step * 2, LARGEST_READ);
    }
    size_t used = feed->position + *length > feed->ignored_end ? length_without_padding(*data, *length) : 0;
    if (used) feed->data_end = feed->position + used;
    feed->position += *length;
    progress_set(feed->progress, feed_consumed(feed));
    return true;
}

static la_ssize_t on_read(struct archive *archive, void *context, const void **data) {
    Feed *feed = context;
    size_t length;
    if (!feed->error && feed->header_limit && feed->position > feed->header_limit &&
        (archive_format(archive) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_CPIO)
        error_set(&feed->error, EIO, "damaged: it is longer than the limit of 16 MiB");
    return !feed->error && next(feed, (const uint8_t **)data, &length, &feed->error) ? (la_ssize_t)length
                                                                                     : -1;
}

static la_int64_t on_seek(struct archive *archive G_GNUC_UNUSED, void *context, la_int64_t offset,
                          int whence) {
    Feed *feed = context;
    uint64_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? feed->position : feed->file->size;
    if (offset < -(la_int64_t)from) return ARCHIVE_FATAL;
    // libarchive trusts a skip, so one past the end must fall short.
    feed->position = MIN(from + (uint64_t)offset, feed->file->size);
    feed->step = FIRST_READ;
    return (la_int64_t)feed->position;
}

static la_int64_t on_skip(struct archive *archive, void *context, la_int64_t length) {
    la_int64_t from = (la_int64_t)((Feed *)context)->position;
    return on_seek(archive, context, length, SEEK_CUR) - from;
}

int feed_open(Feed *feed, struct archive *archive, bool in_place) {
    feed->in_place = in_place;
    archive_read_set_callback_data(archive, feed);
    archive_read_set_read_callback(archive, on_read);
    if (!feed->decoder) {
        archive_read_set_skip_callback(archive, on_skip);
        archive_read_set_seek_callback(archive, on_seek);
    }
    return archive_read_open1(archive);
}

int feed_next_header(Feed *feed, struct archive *archive, struct archive_entry **entry) {
    feed->header_limit = feed->position + LIMIT_CPIO_HEADER;
    int result = archive_read_next_header(archive, entry);
    feed->header_limit = 0;
    return result;
}

void feed_ignore_until(Feed *feed, uint64_t offset) {
    feed->ignored_end = offset;
}

bool feed_finish(Feed *feed, GError **error) {
    uint64_t last = feed->decoder ? UINT64_MAX : feed->position + PADDING_CHECKED;
    const uint8_t *data;
    for (size_t length = 1; length && feed->position < last;)
        if (!next(feed, &data, &length, error)) return false;
    return true;
}

const Decoder *feed_decoder(const Feed *feed) {
    return feed->decoder;
}

uint64_t feed_consumed(const Feed *feed) {
    return feed->decoder ? feed->decoder->consumed : feed->position;
}

const GError *feed_error(const Feed *feed) {
    return feed->error;
}

uint64_t feed_size(const Feed *feed) {
    return feed->decoder ? feed->position : feed->file->size;
}

bool feed_has_data_after(const Feed *feed, uint64_t offset) {
    return feed->data_end > offset;
}

bool feed_is_padding(const Feed *feed, uint64_t offset) {
    return !feed_has_data_after(feed, offset) && feed_size(feed) % TAR_BLOCK == 0 &&
           feed_size(feed) - offset <= PADDING_CHECKED;
}

void feed_free(Feed *feed) {
    g_clear_pointer(&feed->decoder, decoder_free);
    g_clear_error(&feed->error);
    g_free(feed);
}
