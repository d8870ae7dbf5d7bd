#include "bundle/parcel.h"

#include "source/cipher.h"
#include "source/zstd.h"

#include <zstd.h>

#define PARCEL_LEVEL 1

void parcel_append(GByteArray *bytes, GVariant *value, const Key *key, const char *purpose) {
    size_t size = g_variant_get_size(value), room = ZSTD_compressBound(size), start = bytes->len;
    g_byte_array_set_size(bytes, (guint)(start + room + CIPHER_OVERHEAD));
    size_t stored = ZSTD_compress(bytes->data + start, room, g_variant_get_data(value), size, PARCEL_LEVEL);
    if (ZSTD_isError(stored)) g_error("zstd ran out of memory");
    g_autoptr(Cipher) cipher = key ? cipher_new(key, purpose) : NULL;
    if (cipher) cipher_seal(cipher, bytes->data + start, stored);
    g_byte_array_set_size(bytes, (guint)(start + stored + (cipher ? CIPHER_OVERHEAD : 0)));
}

GVariant *parcel_open(const void *data, size_t length, const char *type, const Key *key, const char *purpose,
                      GError **error) {
    g_autofree uint8_t *clear = key ? g_memdup2(data, length) : NULL;
    if (key) {
        g_autoptr(Cipher) cipher = cipher_new(key, purpose);
        if (!cipher_open(cipher, clear, length, error)) return NULL;
        data = clear;
        length -= CIPHER_OVERHEAD;
    }
    unsigned long long size = ZSTD_getFrameContentSize(data, length);
    g_autofree void *value =
        size <= LIMIT_INDEX && zstd_could_decode_to(length, size) ? g_try_malloc(size) : NULL;
    if (!value) return fail_null(error, EIO, "damaged: wrong size");
    if (!zstd_decode(data, length, value, size, error)) return NULL;
    g_autoptr(GBytes) bytes = g_bytes_new_take(g_steal_pointer(&value), size);
    return g_variant_ref_sink(g_variant_new_from_bytes(G_VARIANT_TYPE(type), bytes, false));
}
