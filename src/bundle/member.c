#include "bundle/member.h"

#include "base/hash.h"
#include "base/limits.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define VERIFY_STEP MIB

typedef struct {
    const Extent *first, *end;
} Extents;

// A file without holes is the one extent `whole`.
static Extents extents_of(const Bundle *bundle, uint32_t entry, Extent *whole) {
    const IndexEntry *file = &bundle->index.entries[entry];
    if (file->sparse)
        return (Extents){bundle->index.extents + file->at, bundle->index.extents + file->at + file->count};
    *whole = (Extent){0, file->size, file->at};
    return (Extents){whole, whole + 1};
}

static bool fail_member(const Bundle *bundle, uint32_t entry, uint64_t offset, GError **error) {
    if (error && *error && error_code(*error) == EWOULDBLOCK) return false;
    return fail_within(error, "%s: member '%s' at offset %" PRIu64 ": ", bundle->label,
                       index_name(&bundle->index, entry), offset);
}

static const Extent *first_ending_after(Extents extents, uint64_t offset) {
    while (extents.first < extents.end) {
        const Extent *middle = extents.first + (extents.end - extents.first) / 2;
        if (middle->offset + middle->length <= offset)
            extents.first = middle + 1;
        else
            extents.end = middle;
    }
    return extents.first;
}

bool member_read(const Bundle *bundle, uint32_t entry, void *buffer, size_t length, uint64_t offset,
                 Pace pace, GError **error) {
    Extent whole;
    Extents extents = extents_of(bundle, entry, &whole);
    uint64_t end = offset + length;
    if (extents.first != &whole) memset(buffer, 0, length);
    for (const Extent *extent = first_ending_after(extents, offset);
         extent < extents.end && extent->offset < end; extent++) {
        uint64_t from = MAX(offset, extent->offset), to = MIN(end, extent->offset + extent->length);
        uint64_t at = extent->at + (from - extent->offset);
        if (!source_read(bundle->data, (char *)buffer + (from - offset), to - from, at, pace, error))
            return fail_member(bundle, entry, at, error);
    }
    return true;
}

bool member_copy(const Bundle *bundle, uint32_t entry, int fd, uint64_t length, GError **error) {
    Extent whole;
    Extents extents = extents_of(bundle, entry, &whole);
    for (const Extent *extent = extents.first; extent < extents.end && extent->offset < length; extent++)
        if (!source_copy(bundle->data, extent->at, fd, extent->offset,
                         MIN(extent->length, length - extent->offset), error))
            return fail_member(bundle, entry, extent->at, error);
    return extents.first == &whole || !ftruncate(fd, (off_t)length) || fail_errno(error, "cannot write");
}

typedef struct {
    uint64_t at;
    uint32_t entry;
} Placed;

static int compare_places(const void *a, const void *b) {
    const Placed *x = a, *y = b;
    return (x->at > y->at) - (x->at < y->at);
}

static GArray *files_in_data_order(const Index *index) {
    GArray *files = g_array_new(false, false, sizeof(Placed));
    for (uint32_t i = 0; i < index->count; i++) {
        const IndexEntry *file = &index->entries[i];
        if (!S_ISREG(file->mode) || (file->sparse && !file->count)) continue;
        Placed placed = {file->sparse ? index->extents[file->at].at : file->at, i};
        g_array_append_val(files, placed);
    }
    g_array_sort(files, compare_places);
    return files;
}

typedef struct {
    const Bundle *bundle;
    Progress *progress;
    XXH3_state_t *hash;
    void *buffer;
    uint64_t end; // of what has been read
} Verifier;

static bool read_range(Verifier *verifier, uint64_t at, uint64_t end, GError **error) {
    for (size_t step; at < end; at += step) {
        step = MIN(end - at, VERIFY_STEP);
        if (!source_read(verifier->bundle->data, verifier->buffer, step, at, PACE_WAIT, error)) return false;
        XXH3_128bits_update(verifier->hash, verifier->buffer, step);
        verifier->end = MAX(verifier->end, at + step);
        progress_set(verifier->progress, verifier->end);
    }
    return true;
}

static bool verify_file(Verifier *verifier, const Placed *file, GError **error) {
    const Index *index = &verifier->bundle->index;
    Extent whole;
    Extents extents = extents_of(verifier->bundle, file->entry, &whole);
    if (!read_range(verifier, verifier->end, file->at, error)) return false; // the headers before it
    XXH3_128bits_reset(verifier->hash);
    for (const Extent *extent = extents.first; extent < extents.end; extent++)
        if (!read_range(verifier, extent->at, extent->at + extent->length, error)) return false;
    XXH128_hash_t found = XXH3_128bits_digest(verifier->hash);
    const Digest *wanted = index->digests ? &index->digests[file->entry] : NULL;
    return !wanted || (wanted->low == found.low64 && wanted->high == found.high64) ||
           fail(error, EIO, "damaged: wrong digest");
}

bool member_verify_all(const Bundle *bundle, Progress *progress, GError **error) {
    g_autoptr(GArray) files = files_in_data_order(&bundle->index);
    g_autofree void *buffer = g_malloc(VERIFY_STEP);
    Verifier verifier = {bundle, progress, XXH3_createState(), buffer, 0};
    XXH3_128bits_reset(verifier.hash);
    bool ok = true;
    for (guint i = 0; ok && i < files->len; i++) {
        const Placed *file = &g_array_index(files, Placed, i);
        ok = verify_file(&verifier, file, error) || fail_member(bundle, file->entry, file->at, error);
    }
    ok = ok && (read_range(&verifier, verifier.end, bundle->data->size, error) ||
                fail_within(error, "%s: ", bundle->label));
    XXH3_freeState(verifier.hash);
    return ok;
}
