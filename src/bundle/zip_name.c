#include "bundle/zip_name.h"

#include "base/limits.h"

#include <string.h>

// A name, the usual extra fields and a link's target.
#define SEARCHED (10 * KIB)
#define FLAG_UTF8 (1 << 11)

typedef struct __attribute__((packed)) {
    char magic[4];
    uint16_t version, flags;
    uint8_t unused[18];
    uint16_t name_size, extra_size;
} LocalHeader;

static bool are_equivalent(const char *a, const char *b) {
    if (!g_utf8_validate(a, -1, NULL) || !g_utf8_validate(b, -1, NULL)) return false;
    g_autofree char *x = g_utf8_normalize(a, -1, G_NORMALIZE_NFD),
                    *y = g_utf8_normalize(b, -1, G_NORMALIZE_NFD);
    return !strcmp(x, y);
}

char *zip_name_as_stored(Source *file, uint64_t end, const char *given, bool *is_utf8) {
    char bytes[SEARCHED];
    size_t size = MIN(sizeof bytes, end);
    *is_utf8 = g_utf8_validate(given, -1, NULL);
    if (g_str_is_ascii(given) || !source_read(file, bytes, size, end - size, PACE_WAIT, NULL))
        return g_strdup(given);
    for (size_t name_at = size; name_at >= sizeof(LocalHeader); name_at--) {
        const LocalHeader *header = (const LocalHeader *)(bytes + name_at) - 1;
        if (memcmp(header->magic, ZIP_MAGIC, sizeof header->magic) != 0 || header->name_size > size - name_at)
            continue;
        g_autofree char *stored = g_strndup(bytes + name_at, header->name_size);
        if (strcmp(stored, given) != 0 && !are_equivalent(stored, given))
            break; // it came from an extra field
        *is_utf8 = header->flags & FLAG_UTF8;
        return g_steal_pointer(&stored);
    }
    return g_strdup(given);
}
