// A GVariant as it is stored: compressed, and sealed if there is a key.
#pragma once

#include "source/key.h"

// `key` may be NULL. `purpose` is as for cipher_new.
void parcel_append(GByteArray *bytes, GVariant *value, const Key *key, const char *purpose);
GVariant *parcel_open(const void *data, size_t length, const char *type, const Key *key, const char *purpose,
                      GError **error);

// An "at" of bytes whose size is a multiple of 8, which keeps them aligned.
static inline GVariant *parcel_words(GBytes *bytes) {
    return g_variant_new_from_bytes(G_VARIANT_TYPE("at"), bytes, true);
}
