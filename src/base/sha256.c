#include "base/sha256.h"

#include "base/libcrypto.h"

#include <string.h>

Sha256 sha256_of(const void *data, size_t length) {
    Sha256 digest;
    if (!SHA256(data, length, digest.bytes)) g_error("libcrypto offers no SHA-256");
    return digest;
}

bool sha256_equal(const Sha256 *a, const Sha256 *b) {
    return !memcmp(a, b, sizeof *a);
}

Sha256Text sha256_format(const Sha256 *digest) {
    static const char digits[] = "0123456789abcdef";
    Sha256Text hex = {{0}};
    for (size_t i = 0; i < SHA256_SIZE; i++) {
        hex.text[2 * i] = digits[digest->bytes[i] >> 4];
        hex.text[2 * i + 1] = digits[digest->bytes[i] & 15];
    }
    return hex;
}

bool sha256_parse(const char *text, Sha256 *digest) {
    if (strlen(text) != 2 * (size_t)SHA256_SIZE) return false;
    for (size_t i = 0; i < SHA256_SIZE; i++) {
        int high = g_ascii_xdigit_value(text[2 * i]), low = g_ascii_xdigit_value(text[2 * i + 1]);
        if (high < 0 || low < 0) return false;
        digest->bytes[i] = (uint8_t)(high << 4 | low);
    }
    return true;
}

Sha256Stream *sha256_stream_new(void) {
    Sha256Stream *stream = EVP_MD_CTX_new();
    if (!stream || !EVP_DigestInit(stream, EVP_sha256())) g_error("libcrypto offers no SHA-256");
    return stream;
}

void sha256_stream_add(Sha256Stream *stream, const void *data, size_t length) {
    EVP_DigestUpdate(stream, data, length);
}

Sha256 sha256_stream_end(Sha256Stream *stream) {
    Sha256 digest;
    if (!EVP_DigestFinal(stream, digest.bytes, NULL)) g_error("libcrypto offers no SHA-256");
    return digest;
}

void sha256_stream_free(Sha256Stream *stream) {
    EVP_MD_CTX_free(stream);
}
