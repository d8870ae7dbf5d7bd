#include "base/io.h"
#include "bundle/trailer.h"
#include "bundle/visit.h"
#include "source/batch.h"
#include "source/download.h"

#include <inttypes.h>
#include <string.h>

#define CHECK_STEP MIB

static RemoteFile file_of(const Visit *visit, const UrlVersion *version) {
    RemoteFile file = {visit->store,
                       {visit->store->disk, .size = version->size},
                       visit->url,
                       *version->validator ? version->validator : NULL};
    g_strlcpy(file.pages.name, version->name.text, sizeof file.pages.name);
    return file;
}

// Without a validator, nothing says that the rest of the file is still what it was.
static Sha256Text name_of(const Visit *visit, const Probe *probe) {
    size_t length;
    const void *head = g_bytes_get_data(probe->head, &length);
    Sha256 digest = sha256_of(head, length);
    g_autofree char *identity = g_strdup_printf("%s\n%s\n%" PRIu64 "\n%s", visit->url,
                                                *probe->validator ? probe->validator
                                                : visit->pin      ? visit->pin
                                                                  : "",
                                                probe->size, sha256_format(&digest).text);
    bool sure = *probe->validator || visit->pin || length == probe->size;
    return visit_name(visit, "archive", sure ? identity : NULL, sure ? strlen(identity) : 0);
}

static bool recall(const GArray *versions, UrlVersion *version) {
    for (guint i = 0; i < versions->len; i++) {
        const UrlVersion *known = &g_array_index(versions, UrlVersion, i);
        if (strcmp(known->name.text, version->name.text) != 0) continue;
        *version = *known;
        return true;
    }
    return false;
}

static bool is_complete(const RemoteFile *file) {
    return file->pages.size != HTTP_UNKNOWN_SIZE &&
           !pages_find_missing(&file->pages, &(Range){0, file->pages.size});
}

static bool keep_head(const RemoteFile *file, GBytes *head, GError **error) {
    size_t length;
    const void *data = g_bytes_get_data(head, &length);
    if (!pages_find_missing(&file->pages, &(Range){0, length})) return true;
    disk_cache_will_grow(file->store->disk, pages_cost((Range){0, length}));
    g_auto(Fd) segment = pages_open(&file->pages, 0, error);
    return segment >= 0 && pages_write(&file->pages, segment, data, length, 0, error);
}

static bool get_without_ranges(const Visit *visit, UrlVersion *version, GError **error) {
    RemoteFile file = file_of(visit, version);
    g_auto(Fd) claim = transfer_claim(&file, error);
    if (claim < 0) return false;
    // Whoever had the claim before has noted the size.
    g_autoptr(GArray) versions = versions_load(visit->store->disk, visit->url);
    recall(versions, version);
    file.pages.size = version->size;
    if (is_complete(&file)) return true;
    uint64_t size = version->size == HTTP_UNKNOWN_SIZE ? 0 : version->size;
    g_autoptr(Progress) progress = progress_new(visit->store->progress, "downloading", visit->label, size);
    if (!disk_cache_check_room(visit->store->disk, size, error) || !transfer_whole(&file, progress, error))
        return false;
    version->size = file.pages.size;
    if (!visit->options->rescan) versions_add(visit->store->disk, visit->url, version, NULL);
    return true;
}

static void discard(const RemoteFile *file) {
    pages_discard(&file->pages, (Range){0, file->pages.size});
}

static bool find_kind(const Visit *visit, UrlVersion *version, GError **error) {
    RemoteFile file = file_of(visit, version);
    g_autoptr(Source) source = download_new(&file, DOWNLOAD_ON_DEMAND);
    g_autoptr(GBytes) index = NULL;
    // One request then brings the whole index of most bundles.
    uint64_t length = MIN(version->size, CLAMP(version->size / 200, 128 * KIB, MIB));
    Range tail = transfer_align(&file, (Range){version->size - length, version->size});
    if (!transfer_range(&file, tail, NULL, error)) return false;
    if (!trailer_read(source, &index, error)) {
        discard(&file);
        return false;
    }
    version->kind = index ? VERSION_PACKED : VERSION_ARCHIVE;
    return true;
}

static bool check_pin(const Visit *visit, Source *source, UrlVersion *version, GError **error) {
    if (!visit->pin || !strcmp(visit->pin, version->sha256.text)) return true;
    g_autofree uint8_t *buffer = g_malloc(MIB);
    g_autoptr(Sha256Stream) hash = sha256_stream_new();
    for (uint64_t at = 0, step; at < source->size; at += step) {
        step = MIN(source->size - at, MIB);
        if (!source_read(source, buffer, step, at, PACE_WAIT, error)) return false;
        sha256_stream_add(hash, buffer, step);
    }
    Sha256 found = sha256_stream_end(hash);
    version->sha256 = sha256_format(&found);
    return !strcmp(visit->pin, version->sha256.text) ||
           fail(error, EBADMSG, "%s: its SHA-256 is %s, not the pinned one", visit->label,
                version->sha256.text);
}

typedef struct {
    Source *data;
    _Atomic uint64_t next;
} Checker;

// Returns a GError, or NULL.
static void *check_frames(void *context) {
    Checker *checker = context;
    g_autofree void *buffer = g_malloc(CHECK_STEP);
    GError *cause = NULL;
    uint64_t size = checker->data->size;
    for (uint64_t at; (at = atomic_fetch_add(&checker->next, CHECK_STEP)) < size;)
        if (!source_read(checker->data, buffer, MIN(size - at, CHECK_STEP), at, PACE_WAIT, &cause))
            checker->next = size;
    return cause;
}

// Only its frames' checksums can tell whether a packed bundle arrived intact, so it is read as it comes in.
// Reading gets the bad ones again.
static bool fetch_packed(const Visit *visit, const GArray *spans, GError **error) {
    g_autoptr(Progress) progress = NULL;
    g_autoptr(Batch) batch = batch_new(visit->store, spans);
    progress = progress_new(visit->store->progress, "downloading", visit->label, batch_size(batch));
    if (!batch_start(batch, progress, error)) return fail_within(error, "%s: ", visit->label);
    Checker checker = {visit->bundle->data};
    GThread *other = g_thread_new("check", check_frames, &checker);
    g_autoptr(GError) first = check_frames(&checker), second = g_thread_join(other);
    if (!first && !second) return batch_finish(batch, error);
    return fail(error, EIO, "%s: %s", visit->label, (first ? first : second)->message);
}

static bool open_version(Visit *visit, UrlVersion *version, GError **error) {
    RemoteFile file = file_of(visit, version);
    bool needs_all = version->kind == VERSION_ARCHIVE || visit->pin, fetching = visit->purpose != VISIT_OPEN;
    g_autoptr(Source) source = download_new(&file, (needs_all || fetching ? 0 : DOWNLOAD_ON_DEMAND) |
                                                       (visit->options->rescan ? DOWNLOAD_SCRATCH : 0));
    g_autoptr(GArray) spans = source_spans_new();
    source_locate(source, 0, source->size, spans);
    if (needs_all && visit->offline && !is_complete(&file)) return fail_code(error, ENODATA);
    if (needs_all && !batch_run(visit->store, spans, visit->label, error)) return false;
    g_autoptr(GError) cause = NULL;
    if (check_pin(visit, source, version, &cause))
        visit->bundle = bundle_open_download(visit->store, visit->label, version->name.text, source,
                                             visit->options, &cause);
    if (visit->bundle) return needs_all || !fetching || fetch_packed(visit, spans, error);
    // It may be a wrong answer. But what has opened before must survive a mistaken option or pin.
    UrlVersion known = *version;
    bool suspect = error_code(cause) == EIO || !recall(visit->versions, &known);
    if (suspect && !visit->offline && error_code(cause) != EDQUOT) discard(&file);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

bool visit_archive(Visit *visit, const Probe *probe, UrlVersion *version, GError **error) {
    *version = (UrlVersion){VERSION_ARCHIVE, name_of(visit, probe), probe->size};
    g_strlcpy(version->validator, probe->validator, VALIDATOR_SIZE);
    bool known = recall(visit->versions, version), small = g_bytes_get_size(probe->head) == probe->size;
    RemoteFile file = file_of(visit, version);
    g_autoptr(DiskPin) pin = probe->ranged ? NULL : disk_cache_pin(visit->store->disk, version->name.text);
    if (!probe->ranged) version->kind = VERSION_ARCHIVE;
    bool ready = probe->ranged || small ? keep_head(&file, probe->head, error) &&
                                              (known || !probe->ranged || find_kind(visit, version, error))
                                        : get_without_ranges(visit, version, error);
    return (ready || fail_within(error, "%s: ", visit->label)) && open_version(visit, version, error);
}

bool visit_known_archive(Visit *visit, const UrlVersion *version, GError **error) {
    UrlVersion copy = *version;
    return open_version(visit, &copy, error);
}
