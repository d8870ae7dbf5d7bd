#include "bundle/verify.h"

#include "base/hash.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "bundle/member.h"
#include "bundle/release.h"

#define STEP (256 * KIB)
#define RUN_FILES 4096

G_DEFINE_AUTOPTR_CLEANUP_FUNC(XXH3_state_t, XXH3_freeState)

// A file's data, and the headers between it and all data before it.
typedef struct {
    uint64_t from, at, end;
    uint32_t entry;
} Stretch;

typedef struct {
    const Bundle *bundle;
    Progress *progress;
    GArray *stretches;
} Verifier;

static int compare_places(const void *a, const void *b) {
    const Stretch *x = a, *y = b;
    return (x->at > y->at) - (x->at < y->at);
}

// They cover all the data. The last is of no file, and a sparse file's data is left to the stretch after it.
static GArray *find_stretches(const Bundle *bundle) {
    GArray *stretches = g_array_new(false, false, sizeof(Stretch));
    for (uint32_t i = 0; i < bundle->index.count; i++) {
        const IndexEntry *file = &bundle->index.entries[i];
        if (S_ISREG(file->mode) && !file->sparse)
            g_array_append_vals(stretches, &(Stretch){0, file->at, file->at + file->size, i}, 1);
    }
    g_array_sort(stretches, compare_places);
    g_array_append_vals(stretches, &(Stretch){0, bundle->data->size, bundle->data->size, INDEX_ROOT}, 1);
    uint64_t reached = 0;
    for (guint i = 0; i < stretches->len; i++) {
        Stretch *stretch = &g_array_index(stretches, Stretch, i);
        stretch->from = MIN(reached, stretch->at);
        reached = MAX(reached, stretch->end);
    }
    return stretches;
}

static uint64_t size_of(void *verifier, size_t item) {
    const Stretch *stretch = &g_array_index(((Verifier *)verifier)->stretches, Stretch, item);
    return stretch->end - stretch->from;
}

// Reads ahead to the end of a run, so that small files do not each take a turn at the block cache.
typedef struct {
    const Verifier *verifier;
    XXH3_state_t *hash;
    uint64_t start, end; // of what is in the buffer
    uint64_t limit;
    uint8_t *buffer;
} Reader;

static bool refill(Reader *reader, uint64_t at, uint64_t needed_end, GError **error) {
    Source *data = reader->verifier->bundle->data;
    size_t length = MIN(MAX(reader->limit, needed_end) - at, STEP);
    if (!source_read(data, reader->buffer, length, at, PACE_WAIT, NULL)) {
        length = MIN(needed_end - at, STEP); // the damage may be in a later file
        if (!source_read(data, reader->buffer, length, at, PACE_WAIT, error)) return false;
    }
    reader->start = at;
    reader->end = at + length;
    progress_add(reader->verifier->progress, length);
    return true;
}

static bool read_range(Reader *reader, uint64_t at, uint64_t end, bool hashed, GError **error) {
    for (size_t step; at < end; at += step) {
        if ((at < reader->start || at >= reader->end) && !refill(reader, at, end, error)) return false;
        step = MIN(end, reader->end) - at;
        if (hashed) XXH3_128bits_update(reader->hash, reader->buffer + (at - reader->start), step);
    }
    return true;
}

static bool check_stretch(Reader *reader, const Stretch *stretch, GError **error) {
    const Digest *digests = stretch->entry == INDEX_ROOT ? NULL : reader->verifier->bundle->index.digests;
    XXH3_128bits_reset(reader->hash);
    if (!read_range(reader, stretch->from, stretch->at, false, error) ||
        !read_range(reader, stretch->at, stretch->end, digests, error))
        return false;
    XXH128_hash_t found = XXH3_128bits_digest(reader->hash);
    return !digests ||
           (digests[stretch->entry].low == found.low64 && digests[stretch->entry].high == found.high64) ||
           fail(error, EIO, "damaged: wrong digest");
}

static bool check_stretches(void *context, size_t first, size_t end, GError **error) {
    const Verifier *verifier = context;
    const Bundle *bundle = verifier->bundle;
    g_autofree uint8_t *buffer = g_malloc(STEP);
    g_autoptr(XXH3_state_t) hash = XXH3_createState();
    Reader reader = {verifier, hash, .limit = g_array_index(verifier->stretches, Stretch, end - 1).end,
                     .buffer = buffer};
    for (size_t i = first; i < end; i++) {
        const Stretch *stretch = &g_array_index(verifier->stretches, Stretch, i);
        if (check_stretch(&reader, stretch, error)) continue;
        return stretch->entry == INDEX_ROOT ? fail_within(error, "%s: ", bundle->label)
                                            : member_blame(bundle, stretch->entry, stretch->at, error);
    }
    return true;
}

static bool verify_stored_bundles(const Bundle *bundle, ProgressStyle style, GError **error) {
    const Manifest *manifest = release_manifest(bundle->release);
    uint64_t total = 0;
    for (size_t i = 0; i < manifest->count; i++) total += manifest->bundles[i].size;
    g_autoptr(Progress) progress = progress_new(style, "hashing", bundle->label, total);
    return release_verify(bundle->release, progress, error);
}

static bool verify_data(const Bundle *bundle, ProgressStyle style, GError **error) {
    g_autoptr(Progress) progress = progress_new(style, "verifying", bundle->label, bundle->data->size);
    g_autoptr(GArray) stretches = find_stretches(bundle);
    Verifier verifier = {bundle, progress, stretches};
    return parallel_runs(&(ParallelRuns){0, stretches->len, RUN_FILES, size_of, check_stretches, &verifier},
                         error);
}

bool verify_bundle(const Bundle *bundle, ProgressStyle style, GError **error) {
    // Scanning such an archive has just decoded all of it, and checked the checksums that it brings.
    if (!bundle->index.digests && bundle->index.header->codec != CODEC_NONE) return true;
    return verify_data(bundle, style, error) &&
           (!bundle->release || verify_stored_bundles(bundle, style, error));
}
