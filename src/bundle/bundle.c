#include "bundle/bundle.h"

#include "base/draft.h"
#include "base/log.h"
#include "base/text.h"
#include "bundle/import.h"
#include "bundle/record.h"
#include "bundle/release.h"
#include "bundle/scan.h"
#include "bundle/trailer.h"
#include "bundle/view.h"
#include "source/file.h"
#include "source/framed.h"
#include "source/zstd.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

static GBytes *adopt_packed_index(const Scan *scan, GBytes *bytes, GError **error) {
    g_auto(Index) index = {0};
    if (!index_open(&index, bytes, false, error)) return NULL;
    if (index.header->codec != CODEC_STORED && index.header->codec != CODEC_ZSTD)
        return fail_null(error, EIO, "its index is damaged");
    return view_index(&(View){*scan->names}, &index, scan->implied_mtime, error);
}

// A download's record is named by its version, which leaves only the size to compare.
static struct stat identify(const Scan *scan) {
    return scan->file->ops->locate ? (struct stat){.st_size = (off_t)scan->file->size}
                                   : file_source_status(scan->file);
}

static bool index_in_place(const Scan *scan, int fd, Record *record, GError **error) {
    struct stat status = identify(scan);
    g_autoptr(GBytes) packed = NULL;
    if (!trailer_read(scan->file, &packed, error)) return false;
    g_autoptr(GBytes) index =
        packed ? adopt_packed_index(scan, packed, error) : scan_in_place(scan, fd, error);
    return index && record_finish(record, fd, index, &status, false, error);
}

static bool start_record(Draft *draft, const char *path, GError **error) {
    return disk_cache_prepare(path, error) && draft_open_for(draft, path, 0644, error);
}

static bool import(const Scan *scan, const char *path, Record *record, GError **error) {
    struct stat status = identify(scan);
    g_auto(Draft) draft = DRAFT_INIT;
    if (!start_record(&draft, path, error))
        return fail_within(error, "it must be imported, which needs a writable --cache-dir: ");
    g_autoptr(GBytes) index = scan_import(scan, draft.fd, error);
    if (!index) return false;
    return (record_finish(record, draft.fd, index, &status, true, error) &&
            draft_replace(&draft, path, false, error)) ||
           import_fail_write(scan->store, error);
}

// A cache directory that is missing or cannot be written costs only time: the record then stays in memory.
static bool make_record(const Scan *scan, const char *path, Record *record, GError **error) {
    g_auto(Draft) draft = DRAFT_INIT;
    g_autoptr(GError) cause = NULL;
    bool on_disk = start_record(&draft, path, NULL);
    if (on_disk && index_in_place(scan, draft.fd, record, &cause)) {
        draft_replace(&draft, path, false, NULL);
        return true;
    }
    draft_clear(&draft);
    if (!on_disk || error_code(cause) == ENOSPC) {
        g_clear_error(&cause);
        g_auto(Fd) memory = memfd_create("bundlefs-index", MFD_CLOEXEC);
        if (index_in_place(scan, memory, record, &cause)) return true;
    }
    if (error_code(cause) == ESPIPE) return import(scan, path, record, error);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

// An index that does not fit the quota stays mapped, without a name. An import is read through its name.
static bool count_record(Store *store, const char *path, const Record *record, GError **error) {
    struct stat status;
    if (stat(path, &status) || disk_cache_has_grown(store->disk, (uint64_t)status.st_blocks * 512))
        return true;
    unlink(path);
    g_autofree char *size = text_format_size((uint64_t)status.st_size);
    return !record->imported ||
           fail(error, EDQUOT,
                "it must be imported, and its %s do not fit the disk quota; raise --disk-quota", size);
}

// Named by path, not by version, so that a rebuilt bundle's record replaces the last one.
static char *record_name(const char *path, const NameOptions *names) {
    g_autofree char *key = g_strdup_printf("%u %d %s %s", names->strip_components, names->backslash_paths,
                                           names->encoding ? names->encoding : "", path);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, key, -1);
}

// A record made under a larger --cache-size may rely on frames that do not fit this one.
static bool frames_fit(Store *store, const Record *record) {
    if (record->index.header->codec != CODEC_ZSTD || record->index.digests || record->imported) return true;
    g_autoptr(GBytes) table = index_frames(&record->index);
    const Frame *frames = g_bytes_get_data(table, NULL);
    uint64_t limit = zstd_frame_limit(store);
    for (size_t i = 0; i < g_bytes_get_size(table) / sizeof(Frame); i++)
        if (frames[i].size > limit) return false;
    return true;
}

static bool load_record(const Scan *scan, const char *path, Record *record) {
    struct stat status = identify(scan);
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && record_load(record, fd, &status) && frames_fit(scan->store, record)) return true;
    record_clear(record);
    return false;
}

static void log_oddities(const char *path, const IndexHeader *header) {
    if (header->flags & INDEX_HAS_BACKSLASHES)
        log_note("%s: some names contain backslashes; if they stand for folders, use --backslash-paths",
                 path);
    if (header->flags & INDEX_HAS_TRAILING_DATA)
        log_note("%s: more data follows the end of the archive at offset %" PRIu64
                 "; it is ignored, as tar ignores it",
                 path, header->archive_end);
    if (header->flags & INDEX_LACKS_END_MARKER)
        log_warning("%s: no end-of-archive marker at offset %" PRIu64
                    "; it may be truncated between two members",
                    path, header->archive_end);
}

static const char *kind_of(const Record *record) {
    static const char *const kinds[] = {"tar", "tar", "tar.gz", "tar.zst"};
    return record->imported        ? "imported"
           : record->index.digests ? "packed"
                                   : kinds[record->index.header->codec];
}

static Bundle *open_archive(const Scan *scan, const char *identity, const BundleOptions *options,
                            GError **error) {
    Store *store = scan->store;
    const char *label = scan->label;
    g_autofree char *name = record_name(identity, scan->names),
                    *cached = disk_cache_path(store->disk, "bundles", name);
    g_autoptr(DiskPin) pin = disk_cache_pin(store->disk, name);
    g_auto(Record) record = {0};
    bool known = !options->rescan && load_record(scan, cached, &record);
    if (!known && !scan->file->ops->locate && release_detect(scan->file))
        return release_open_local(store, label, scan->file, options, error);
    if (!known && !(make_record(scan, cached, &record, error) && count_record(store, cached, &record, error)))
        return fail_within_null(error, "%s: ", label);
    if (known) disk_cache_note_use(store->disk, name);
    g_autoptr(Source) stored =
        record.imported ? file_source_open(store, cached, error) : source_ref(scan->file);
    if (!stored) return fail_within_null(error, "%s: its import, %s: ", label, cached);

    Codec codec = record.index.header->codec;
    g_autoptr(GBytes) frames = index_frames(&record.index);
    Bundle *bundle = g_new(Bundle, 1);
    *bundle = (Bundle){g_strdup(label), kind_of(&record), record.index,
                       codec == CODEC_NONE ? source_ref(stored)
                                           : framed_source_new(store, stored, codec, frames, record.payload),
                       .pins = g_slist_prepend(NULL, g_steal_pointer(&pin))};
    record.index = (Index){0};
    log_oddities(label, bundle->index.header);
    return bundle;
}

Bundle *bundle_open(Store *store, const char *path, const BundleOptions *options, GError **error) {
    g_autoptr(Source) file = file_source_open(store, path, error);
    if (!file) return fail_within_null(error, "%s: ", path);
    Bundle *bundle = open_archive(
        &(Scan){store, file, path, &options->names, file_source_status(file).st_mtim}, path, options, error);
    if (bundle && !bundle->file) bundle->file = g_steal_pointer(&file);
    return bundle;
}

Bundle *bundle_open_download(Store *store, const char *label, const char *version, Source *file,
                             const BundleOptions *options, GError **error) {
    return open_archive(&(Scan){store, file, label, &options->names, {time(NULL)}}, version, options, error);
}

void bundle_keep(Bundle *bundle, Store *store, const char *name) {
    bundle->pins = g_slist_prepend(bundle->pins, disk_cache_pin(store->disk, name));
}

void bundle_free(Bundle *bundle) {
    g_free(bundle->label);
    index_clear(&bundle->index);
    source_unref(bundle->data);
    g_clear_pointer(&bundle->file, source_unref);
    g_clear_pointer(&bundle->release, release_free);
    g_strfreev(bundle->template_dirs);
    g_free(bundle->version);
    g_slist_free_full(bundle->pins, (GDestroyNotify)disk_pin_free);
    g_free(bundle);
}
