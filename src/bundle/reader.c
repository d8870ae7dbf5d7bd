#include "bundle/reader.h"

#include "base/limits.h"
#include "bundle/feed.h"

#include <string.h>

// Only the reader of streams knows a zip with no members.
#define EMPTY_ZIP_SIZE 22

struct archive *reader_new(const Source *file) {
    int (*const formats[])(struct archive *) = {
        archive_read_support_format_tar,
        archive_read_support_format_cpio,
        archive_read_support_format_ar,
        archive_read_support_format_7zip,
        archive_read_support_format_cab,
        archive_read_support_format_rar,
        archive_read_support_format_rar5,
        archive_read_support_format_lha,
        archive_read_support_format_iso9660,
        archive_read_support_format_xar,
        // Read as a stream, a zip that has lost its directory would pass, without its modes and links.
        archive_read_support_format_zip_seekable,
    };
    struct archive *archive = archive_read_new();
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) formats[i](archive);
    if (file->size == EMPTY_ZIP_SIZE) archive_read_support_format_zip_streamable(archive);
    return archive;
}

bool reader_is_tar(struct archive *archive) {
    return (archive_format(archive) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
}

bool reader_may_have_window(struct archive *archive) {
    switch (archive_format(archive) & ARCHIVE_FORMAT_BASE_MASK) {
    case ARCHIVE_FORMAT_TAR:
    case ARCHIVE_FORMAT_CPIO:
    case ARCHIVE_FORMAT_ISO9660: return false;
    case ARCHIVE_FORMAT_ZIP: // the format's name is all that tells a member's method
        return !strstr(archive_format_name(archive), "(deflation)") &&
               !strstr(archive_format_name(archive), "(uncompressed)");
    default: return true;
    }
}

uint64_t reader_data_size(struct archive_entry *entry) {
    if (!archive_entry_sparse_reset(entry)) return (uint64_t)MAX(archive_entry_size(entry), 0);
    uint64_t total = 0;
    for (la_int64_t offset, length; archive_entry_sparse_next(entry, &offset, &length) == ARCHIVE_OK;)
        total += (uint64_t)length;
    return total;
}

// A second pass. Whatever stops it early is left for the scan to meet and report.
typedef struct {
    Feed *feed;
    struct archive *archive;
} Preview;

static bool preview_start(Preview *preview, const Scan *scan, bool in_place, Progress *progress) {
    *preview = (Preview){feed_new(scan->store, scan->file, -1, progress, NULL), reader_new(scan->file)};
    return preview->feed && feed_open(preview->feed, preview->archive, in_place) == ARCHIVE_OK;
}

static bool preview_next(const Preview *preview, struct archive_entry **entry) {
    int result = feed_next_header(preview->feed, preview->archive, entry);
    return result == ARCHIVE_OK || result == ARCHIVE_WARN;
}

static void preview_clear(Preview *preview) {
    archive_read_free(preview->archive);
    g_clear_pointer(&preview->feed, feed_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Preview, preview_clear)

bool reader_wants_utf8(const Scan *scan, Progress *progress) {
    g_auto(Preview) preview = {0};
    struct archive_entry *entry;
    if (preview_start(&preview, scan, false, progress)) preview_next(&preview, &entry);
    return !reader_is_tar(preview.archive);
}

bool reader_check_limits(const Scan *scan, bool importing, Progress *progress, GError **error) {
    g_auto(Preview) preview = {0};
    struct archive_entry *entry;
    if (!preview_start(&preview, scan, !importing, progress)) return true;
    for (uint64_t members = 1, bytes = 0; preview_next(&preview, &entry); members++) {
        if (members > LIMIT_MEMBERS)
            return fail(error, E2BIG, "there are more members than the limit of %d", LIMIT_MEMBERS);
        if (importing && !feed_check_import_size(scan->file, bytes += reader_data_size(entry), error))
            return false;
        if (archive_read_data_skip(preview.archive) != ARCHIVE_OK) break;
    }
    return true;
}
