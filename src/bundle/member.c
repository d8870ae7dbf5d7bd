#include "bundle/member.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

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

bool member_blame(const Bundle *bundle, uint32_t entry, uint64_t offset, GError **error) {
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
            return member_blame(bundle, entry, at, error);
    }
    return true;
}

bool member_copy(const Bundle *bundle, uint32_t entry, int fd, uint64_t length, GError **error) {
    Extent whole;
    Extents extents = extents_of(bundle, entry, &whole);
    for (const Extent *extent = extents.first; extent < extents.end && extent->offset < length; extent++)
        if (!source_copy(bundle->data, extent->at, fd, extent->offset,
                         MIN(extent->length, length - extent->offset), error))
            return member_blame(bundle, entry, extent->at, error);
    return extents.first == &whole || !ftruncate(fd, (off_t)length) || fail_errno(error, "cannot write");
}
