#include "bundle/shelf.h"

#include "source/cipher.h"

#include <inttypes.h>
#include <string.h>
#include <zstd.h>

typedef struct {
    uint64_t start;
    GMutex lock; // guards `source`, and is held while it is opened
    Source *source;
} Place;

typedef struct {
    Source source;
    Manifest *manifest;
    ReleaseOpener opener;
    Cipher *cipher;
    Place *places;
} Shelf;

// The start of a range that lies in one bundle.
static ReleaseRange first_range(const Shelf *shelf, uint64_t offset, uint64_t length) {
    size_t low = 0;
    for (size_t high = shelf->manifest->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        *(shelf->places[middle].start <= offset ? &low : &high) = middle;
    }
    const ReleaseFile *bundle = &shelf->manifest->bundles[low];
    offset -= shelf->places[low].start;
    return (ReleaseRange){bundle, offset, MIN(length, bundle->size - offset)};
}

static Source *take(Shelf *shelf, Place *place, const ReleaseFile *bundle, Pace pace, GError **error) {
    if (pace != PACE_QUICK)
        g_mutex_lock(&place->lock);
    else if (!g_mutex_trylock(&place->lock))
        return fail_null(error, EWOULDBLOCK, "it is being opened");
    if (!place->source) place->source = shelf->opener.open(shelf->opener.context, bundle, pace, error);
    Source *source = place->source ? source_ref(place->source) : NULL;
    g_mutex_unlock(&place->lock);
    return source;
}

static void forget(Place *place, const Source *source) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&place->lock);
    if (place->source == source) g_clear_pointer(&place->source, source_unref);
}

bool shelf_read_stored(Source *source, ReleaseRange range, void *buffer, Pace pace, GError **error) {
    Shelf *shelf = (Shelf *)source;
    Place *place = &shelf->places[range.bundle - shelf->manifest->bundles];
    // A name stands for one content, so a file that was copied over itself is opened again.
    for (bool first = true;; first = false) {
        g_autoptr(GError) cause = NULL;
        g_autoptr(Source) file = take(shelf, place, range.bundle, pace, &cause);
        if (file && source_read(file, buffer, range.length, range.offset, pace, &cause)) return true;
        if (file && !file->remote && error_code(cause) == EIO) {
            forget(place, file);
            if (first) continue;
        }
        g_propagate_prefixed_error(error, g_steal_pointer(&cause), "%s: ", range.bundle->file);
        return false;
    }
}

static bool shelf_read(Source *source, void *buffer, size_t length, uint64_t offset, Pace pace,
                       GError **error) {
    ReleaseRange range = first_range((Shelf *)source, offset, length);
    if (range.length != length) return fail(error, EIO, "damaged: it runs past the end of its bundle");
    if (!shelf_read_stored(source, range, buffer, pace, error)) return false;
    if (!range.bundle->encrypted) return true;
    if (!cipher_open(((Shelf *)source)->cipher, buffer, length, error))
        return fail_within(error, "%s at offset %" PRIu64 ": ", range.bundle->file, range.offset);
    // The nonce and the tag become a frame that zstd skips, so the caller needs no other length.
    const uint32_t skippable[] = {ZSTD_MAGIC_SKIPPABLE_START, CIPHER_OVERHEAD - 2 * sizeof(uint32_t)};
    memcpy((char *)buffer + length - CIPHER_OVERHEAD, skippable, sizeof skippable);
    return true;
}

static void shelf_locate(Source *source, uint64_t offset, uint64_t length, GArray *spans) {
    Shelf *shelf = (Shelf *)source;
    for (ReleaseRange range; length && offset < source->size;
         offset += range.length, length -= range.length) {
        range = first_range(shelf, offset, length);
        Place *place = &shelf->places[range.bundle - shelf->manifest->bundles];
        g_autoptr(Source) file = take(shelf, place, range.bundle, PACE_WAIT, NULL);
        if (file) source_locate(file, range.offset, range.length, spans);
    }
}

static void shelf_clear(void *source) {
    Shelf *shelf = source;
    for (size_t i = 0; i < shelf->manifest->count; i++)
        g_clear_pointer(&shelf->places[i].source, source_unref);
    g_free(shelf->places);
    if (shelf->opener.free) shelf->opener.free(shelf->opener.context);
    g_clear_pointer(&shelf->cipher, cipher_free);
    manifest_free(shelf->manifest);
}

Source *shelf_new(Manifest *manifest, const ReleaseOpener *opener) {
    static const SourceOps ops = {.read = shelf_read, .clear = shelf_clear, .locate = shelf_locate};
    Shelf *shelf = g_atomic_rc_box_new0(Shelf);
    *shelf = (Shelf){
        {.ops = &ops, .remote = opener->remote}, manifest, *opener, NULL, g_new0(Place, manifest->count)};
    for (size_t i = 0; i < manifest->count; shelf->source.size += manifest->bundles[i++].size)
        shelf->places[i].start = shelf->source.size;
    return &shelf->source;
}

void shelf_unlock(Source *source, const Key *key) {
    ((Shelf *)source)->cipher = cipher_new(key, CIPHER_FRAMES);
}
