#include "bundle/scan.h"

#include "base/limits.h"
#include "bundle/feed.h"
#include "bundle/import.h"
#include "bundle/index_builder.h"
#include "bundle/reader.h"
#include "bundle/tar_header.h"
#include "bundle/zip_name.h"

#include <inttypes.h>
#include <locale.h>
#include <string.h>

// Up to this many members, an index is small enough to be made and thrown away.
#define MEMBERS_UNCOUNTED 1000000
// An archive that expands more than this may be a bomb.
#define USUAL_RATIO 100

typedef struct {
    const Scan *scan;
    Feed *feed;
    struct archive *archive;
    IndexBuilder *builder;
    GArray *extents;
    Progress *progress;
    uint64_t members, member_end;
    bool limits_checked;
    IndexHeader facts;
    Import *import; // NULL when scanning in place
} Scanner;

static bool fail_archive(const Scanner *scanner, GError **error) {
    const GError *cause = feed_error(scanner->feed);
    if (cause) return fail(error, error_code(cause), "%s", cause->message);
    const char *text = archive_error_string(scanner->archive);
    return fail(error, EIO, "damaged or truncated%s%s", text ? ": " : "", text ? text : "");
}

static uint64_t position(const Scanner *scanner) {
    return (uint64_t)archive_filter_bytes(scanner->archive, 0);
}

static bool is_tar(const Scanner *scanner) {
    return reader_is_tar(scanner->archive);
}

static bool add_extent(Scanner *scanner, Extent extent, GError **error) {
    GArray *extents = scanner->extents;
    Extent *last = extents->len ? &g_array_index(extents, Extent, extents->len - 1) : NULL;
    if (!extent.length) return true;
    if (extent.offset > INT64_MAX - extent.length || (last && extent.offset < last->offset + last->length))
        return fail(error, EIO, "its sparse map is damaged");
    if (last && extent.offset == last->offset + last->length && extent.at == last->at + last->length)
        last->length += extent.length;
    else
        g_array_append_val(extents, extent);
    return true;
}

static uint64_t extents_end(const GArray *extents) {
    const Extent *last = extents->len ? &g_array_index(extents, Extent, extents->len - 1) : NULL;
    return last ? last->offset + last->length : 0;
}

// Hands each run of a member's data to `take`, with its offset in the member.
static bool read_data(Scanner *scanner, bool (*take)(Scanner *, const void *, Extent, GError **),
                      GError **error) {
    const void *data;
    size_t length;
    la_int64_t offset;
    for (bool watched = scanner->import && reader_may_have_window(scanner->archive);;) {
        int64_t heap = watched ? window_heap_size() : 0;
        int result = archive_read_data_block(scanner->archive, &data, &length, &offset);
        if (watched) import_note_heap(scanner->import, heap);
        if (result == ARCHIVE_EOF) return true;
        if (result != ARCHIVE_OK) return fail_archive(scanner, error);
        if (!take(scanner, data, (Extent){(uint64_t)offset, length}, error)) return false;
    }
}

static bool locate_run(Scanner *scanner, const void *data G_GNUC_UNUSED, Extent run, GError **error) {
    run.at = position(scanner);
    return add_extent(scanner, run, error);
}

// Solaris stores the holes too. libarchive passes over them when it reads a member, but not when it skips
// one.
static bool locate_sparse_data(Scanner *scanner, struct archive_entry *entry, Member *member,
                               GError **error) {
    uint64_t end = position(scanner) + reader_data_size(entry);
    feed_ignore_until(scanner->feed, end);
    if (!read_data(scanner, locate_run, error)) return false;
    member->extents = scanner->extents;
    return (position(scanner) >= end && extents_end(scanner->extents) <= member->size) ||
           fail(error, EIO, "its size does not match its data");
}

// libarchive gives the end of a file, at the start of a later volume, as if it were the whole.
static bool starts_a_later_volume(const Scanner *scanner) {
    uint8_t header[TAR_BLOCK];
    return !scanner->member_end && !feed_decoder(scanner->feed) &&
           source_read(scanner->scan->file, header, sizeof header, position(scanner) - sizeof header,
                       PACE_WAIT, NULL) &&
           tar_header_continues(header);
}

// The data starts where the header ended.
static bool locate_data(Scanner *scanner, struct archive_entry *entry, Member *member, GError **error) {
    if (starts_a_later_volume(scanner))
        return fail(error, EINVAL, "it began in an earlier volume; extract the volumes with `tar -M`");
    if (archive_entry_sparse_count(entry) && S_ISREG(member->mode))
        return locate_sparse_data(scanner, entry, member, error);
    uint64_t start = position(scanner);
    if (archive_read_data_skip(scanner->archive) != ARCHIVE_OK) return fail_archive(scanner, error);
    uint64_t stored = position(scanner) - start;
    if (!S_ISREG(member->mode) || !member->size) return true;
    member->at = start;
    if (!stored) member->extents = scanner->extents; // one hole
    return !stored || stored == tar_padded(member->size) ||
           fail(error, EIO, "its size does not match its data");
}

static bool import_run(Scanner *scanner, const void *data, Extent run, GError **error) {
    run.at = import_position(scanner->import);
    return add_extent(scanner, run, error) && import_write(scanner->import, data, run.length, error);
}

static bool import_data(Scanner *scanner, struct archive_entry *entry, Member *member, GError **error) {
    if (!S_ISREG(member->mode))
        return archive_read_data_skip(scanner->archive) == ARCHIVE_OK || fail_archive(scanner, error);
    import_start_member(scanner->import, member->size,
                        archive_format(scanner->archive) == ARCHIVE_FORMAT_ZIP);
    member->at = import_position(scanner->import);
    if (!feed_check_import_size(scanner->scan->file, member->at + reader_data_size(entry), error) ||
        !read_data(scanner, import_run, error))
        return false;
    uint64_t stored = import_position(scanner->import) - member->at;
    if (!archive_entry_size_is_set(entry)) member->size = stored;
    member->link_has_data = stored && !is_tar(scanner);
    if (stored != member->size) member->extents = scanner->extents;
    // Only tar has holes. Elsewhere, missing bytes must not pass for zeros.
    return (extents_end(scanner->extents) <= member->size &&
            (stored == member->size || (is_tar(scanner) && (!archive_entry_sparse_count(entry) ||
                                                            stored >= reader_data_size(entry))))) ||
           fail(error, EIO, "its size does not match its data");
}

static bool is_utf8(const Scanner *scanner, const char *name) {
    return (!is_tar(scanner) || archive_format(scanner->archive) == ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE) &&
           g_utf8_validate(name, -1, NULL);
}

static bool path_of(const Scanner *scanner, const char *name, char **path, GError **error) {
    bool utf8 = is_utf8(scanner, name);
    g_autofree char *stored = archive_format(scanner->archive) == ARCHIVE_FORMAT_ZIP
                                  ? zip_name_as_stored(scanner->scan->file, position(scanner), name, &utf8)
                                  : NULL;
    return names_to_path(scanner->scan->names, stored ? stored : name, utf8, path, error);
}

static bool add_member(Scanner *scanner, struct archive_entry *entry, const char *name, GError **error) {
    const NameOptions *names = scanner->scan->names;
    mode_t type = archive_entry_filetype(entry);
    // cpio gives a directory that it stores twice as a link to itself.
    const char *stored_link = S_ISDIR(type) ? NULL : archive_entry_hardlink(entry);
    const char *stored_target = archive_entry_symlink(entry);
    if (archive_entry_is_encrypted(entry))
        return fail(error, ENOTSUP,
                    "it is protected by a password; extract the archive, and use that folder");
    Member member = {
        .mode = (type ? type : S_IFREG) | archive_entry_perm(entry),
        .mtime = {archive_entry_mtime(entry), CLAMP(archive_entry_mtime_nsec(entry), 0, 999999999)},
        .size = (uint64_t)MAX(archive_entry_size(entry), 0),
        .at = S_ISCHR(type) || S_ISBLK(type) ? archive_entry_rdev(entry) : 0};
    g_autofree char *path = NULL, *link = NULL, *target = NULL;
    if (!path_of(scanner, name, &path, error)) return false;
    g_array_set_size(scanner->extents, 0);
    if (!(scanner->import ? import_data : locate_data)(scanner, entry, &member, error)) return false;
    if (!S_ISREG(member.mode)) member.size = 0;

    if (!path || S_ISSOCK(type)) return true;
    if (stored_link && !names_to_path(names, stored_link, is_utf8(scanner, stored_link), &link, error))
        return false;
    if (stored_link && !link)
        return fail(error, ENOENT, "it is a hard link to a member that was stripped away");
    if (!stored_target) stored_target = "";
    if (S_ISLNK(type) &&
        !(target = names_decode(names, stored_target, is_utf8(scanner, stored_target), error)))
        return false;
    if (strchr(path, '\\')) scanner->facts.flags |= INDEX_HAS_BACKSLASHES;
    member.path = path;
    member.link = link;
    member.target = target;
    return index_builder_add(scanner->builder, &member, error);
}

// libarchive warns when it keeps a name's bytes unconverted, which is what we want, and also when it
// drops a record that may have held the member's name, size or sparse map.
static bool header_is_sound(const Scanner *scanner, int result) {
    static const char *const harmful[] = {"malformed pax", "invalid pax", "sparse", "special header",
                                          "holesdata"};
    const char *text = result == ARCHIVE_WARN ? archive_error_string(scanner->archive) : NULL;
    for (size_t i = 0; text && i < G_N_ELEMENTS(harmful); i++)
        if (strcasestr(text, harmful[i])) return false;
    return result == ARCHIVE_OK || result == ARCHIVE_WARN;
}

static bool fail_format(const Scanner *scanner, GError **error) {
    char head[4];
    if (source_read(scanner->scan->file, head, sizeof head, 0, PACE_WAIT, NULL) &&
        !memcmp(head, ZIP_MAGIC, sizeof head))
        return fail(error, EIO, "damaged or truncated: no zip directory ends at offset %" PRIu64,
                    scanner->scan->file->size);
    return fail(error, EINVAL, "not an archive: no known format starts at offset 0");
}

static bool fail_header(const Scanner *scanner, const char *previous, GError **error) {
    if (!archive_format(scanner->archive) && !feed_error(scanner->feed)) return fail_format(scanner, error);
    fail_archive(scanner, error);
    if (!*previous) return fail_within(error, "first header, at offset 0: ");
    return fail_within(error, "header at offset %" PRIu64 ", after member '%s': ", scanner->member_end,
                       previous);
}

// Nothing else tells a tar that was cut between two members from a whole one.
static bool check_missing_end(Scanner *scanner, const char *last, GError **error) {
    const Decoder *decoder = feed_decoder(scanner->feed);
    // Like gzip, its decoder ignores what follows the last member. That may be a member with a damaged
    // header.
    if (decoder && decoder->codec == CODEC_GZIP && decoder->consumed != scanner->scan->file->size)
        return fail(error, EIO, "after member '%s': the gzip header at offset %" PRIu64 " is damaged", last,
                    decoder->consumed);
    // POSIX requires the marker. Tars from before it are found without.
    scanner->facts.flags |= INDEX_LACKS_END_MARKER;
    return archive_format(scanner->archive) == ARCHIVE_FORMAT_TAR ||
           fail(error, EIO,
                "after member '%s': truncated: no end-of-archive marker is at offset %" PRIu64
                "; if no member is missing, append 1024 zero bytes to the tar",
                last, position(scanner));
}

// An archive that is on course to pass a limit is counted first, which takes neither memory nor disk.
static bool look_ahead(Scanner *scanner, struct archive_entry *entry, GError **error) {
    if (scanner->limits_checked) return true;
    uint64_t size = scanner->scan->file->size;
    bool many =
        ++scanner->members >= MEMBERS_UNCOUNTED &&
        (double)scanner->members * (double)size >= (double)feed_consumed(scanner->feed) * LIMIT_MEMBERS * 0.9;
    // Behind a decoder, reaching the next header costs as much as importing.
    bool large = scanner->import && !feed_decoder(scanner->feed) &&
                 (import_position(scanner->import) + reader_data_size(entry)) / USUAL_RATIO > size;
    scanner->limits_checked = many || large;
    return !scanner->limits_checked ||
           reader_check_limits(scanner->scan, scanner->import, scanner->progress, error);
}

static int read_header(Scanner *scanner, struct archive_entry **entry) {
    // 7z keeps a link's target among the data, so reading that header may start a decoder.
    bool watched =
        scanner->import && (!scanner->members || archive_format(scanner->archive) == ARCHIVE_FORMAT_7ZIP);
    int64_t heap = watched ? window_heap_size() : 0;
    int result = feed_next_header(scanner->feed, scanner->archive, entry);
    if (watched && result == ARCHIVE_OK && archive_format(scanner->archive) == ARCHIVE_FORMAT_7ZIP &&
        S_ISLNK(archive_entry_filetype(*entry)))
        import_note_heap(scanner->import, heap);
    return result;
}

static bool read_members(Scanner *scanner, GError **error) {
    g_autoptr(GString) name = g_string_new("");
    if (feed_open(scanner->feed, scanner->archive, !scanner->import) != ARCHIVE_OK)
        return fail_header(scanner, "", error);
    struct archive_entry *entry;
    for (int result; (result = read_header(scanner, &entry)) != ARCHIVE_EOF;) {
        if (!scanner->import && !is_tar(scanner)) return fail_code(error, ESPIPE);
        if (!header_is_sound(scanner, result) || !archive_entry_pathname(entry))
            return fail_header(scanner, name->str, error);
        if (!look_ahead(scanner, entry, error)) return false;
        g_string_assign(name, archive_entry_pathname(entry));
        if (!add_member(scanner, entry, name->str, error))
            return fail_within(error, "member '%s' at offset %" PRIu64 ": ", name->str, scanner->member_end);
        scanner->member_end = position(scanner);
    }
    if (feed_error(scanner->feed)) return fail_header(scanner, name->str, error);
    if (!is_tar(scanner) && !feed_decoder(scanner->feed)) return true;
    if (!feed_finish(scanner->feed, error)) return fail_within(error, "after member '%s': ", name->str);
    if (!is_tar(scanner)) return true;
    scanner->facts.archive_end = position(scanner);
    // libarchive ends as quietly after a pax header as after a member.
    bool ends_in_data = position(scanner) == feed_size(scanner->feed) &&
                        feed_has_data_after(scanner->feed, position(scanner) - TAR_BLOCK);
    if (position(scanner) == scanner->member_end || ends_in_data)
        return check_missing_end(scanner, name->str, error);
    if (!scanner->member_end && !feed_is_padding(scanner->feed, position(scanner)))
        return fail(error, EINVAL, "not an archive: there are only zeros at offset 0");
    if (feed_has_data_after(scanner->feed, position(scanner)))
        scanner->facts.flags |= INDEX_HAS_TRAILING_DATA;
    return true;
}

static GBytes *finish(Scanner *scanner, GError **error) {
    const Decoder *decoder = feed_decoder(scanner->feed);
    g_autoptr(GBytes) frames = NULL;
    if (scanner->import) {
        if (!(frames = import_finish(scanner->import, error))) return NULL;
        scanner->facts.codec = CODEC_ZSTD;
        scanner->facts.data_size = import_position(scanner->import);
    } else {
        if (decoder) frames = g_bytes_new_static(decoder->frames->data, decoder->frames->len * sizeof(Frame));
        scanner->facts.codec = (uint16_t)(decoder ? decoder->codec : CODEC_NONE);
        scanner->facts.data_size = feed_size(scanner->feed);
    }
    return index_builder_finish(scanner->builder, scanner->facts, frames);
}

static GBytes *run(const Scan *scan, int windows_fd, Import *import, GError **error) {
    // libarchive's tar reader keeps counters in static variables.
    static GMutex one_at_a_time;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&one_at_a_time);
    if (!library_load(LIBARCHIVE, error)) return NULL;
    if (!scan->file->size) return fail_null(error, EINVAL, "not an archive: the file is empty");
    g_autoptr(Progress) progress =
        progress_new(scan->store->progress, import ? "importing" : "indexing", scan->label, scan->file->size);
    bool utf8 = import && reader_wants_utf8(scan, progress);
    g_autoptr(Feed) feed = feed_new(scan->store, scan->file, windows_fd, progress, error);
    if (!feed) return NULL;
    g_autoptr(IndexBuilder) builder = index_builder_new(scan->implied_mtime, false);
    g_autoptr(GArray) extents = g_array_new(false, false, sizeof(Extent));
    locale_t locale = utf8 ? newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL) : NULL;
    locale_t outer = uselocale(locale);
    Scanner scanner = {scan, feed, reader_new(scan->file), builder, extents, progress, .import = import};
    bool ok = read_members(&scanner, error);
    archive_read_free(scanner.archive);
    uselocale(outer);
    if (locale) freelocale(locale);
    return ok ? finish(&scanner, error) : NULL;
}

GBytes *scan_in_place(const Scan *scan, int fd, GError **error) {
    return run(scan, fd, NULL, error);
}

GBytes *scan_import(const Scan *scan, int fd, GError **error) {
    g_autoptr(Import) import = import_new(scan->store, scan->file, fd);
    return run(scan, -1, import, error);
}
