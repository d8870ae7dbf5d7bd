#include "source/cipher.h"

#include "base/libcrypto.h"

#include <string.h>

#define NONCE_SIZE 12
#define TAG_SIZE 16
G_STATIC_ASSERT(NONCE_SIZE + TAG_SIZE == CIPHER_OVERHEAD);

struct Cipher {
    EVP_CIPHER *aes;
    Key data_key, nonce_key;
};

Cipher *cipher_new(const Key *key, const char *purpose) {
    g_autofree char *data = g_strdup_printf("bundlefs 1 %s data", purpose);
    g_autofree char *nonce = g_strdup_printf("bundlefs 1 %s nonce", purpose);
    Cipher *cipher = g_new(Cipher, 1);
    *cipher =
        (Cipher){EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL), key_derive(key, data), key_derive(key, nonce)};
    if (!cipher->aes) g_error("libcrypto offers no AES-256-GCM");
    return cipher;
}

void cipher_free(Cipher *cipher) {
    EVP_CIPHER_free(cipher->aes);
    OPENSSL_cleanse(cipher, sizeof *cipher);
    g_free(cipher);
}

Sha256 cipher_hash(const Cipher *cipher, const void *data, size_t length) {
    Sha256 hash;
    if (!HMAC(EVP_sha256(), cipher->nonce_key.bytes, KEY_SIZE, data, length, hash.bytes, NULL))
        g_error("libcrypto offers no HMAC");
    return hash;
}

static bool transform(const Cipher *cipher, uint8_t *data, size_t length, bool encrypt) {
    uint8_t *nonce = data + length, *tag = nonce + NONCE_SIZE;
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    int written;
    bool ok =
        context && EVP_CipherInit_ex2(context, cipher->aes, cipher->data_key.bytes, nonce, encrypt, NULL);
    for (size_t done = 0, step; ok && done < length; done += step) {
        step = MIN(length - done, GIB);
        ok = EVP_CipherUpdate(context, data + done, &written, data + done, (int)step);
    }
    ok = ok && (encrypt || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) > 0) &&
         EVP_CipherFinal_ex(context, nonce, &written) > 0 &&
         (!encrypt || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag) > 0);
    EVP_CIPHER_CTX_free(context);
    return ok;
}

void cipher_seal(const Cipher *cipher, uint8_t *data, size_t length) {
    Sha256 hash = cipher_hash(cipher, data, length);
    memcpy(data + length, hash.bytes, NONCE_SIZE);
    if (!transform(cipher, data, length, true)) g_error("libcrypto cannot encrypt");
}

bool cipher_open(const Cipher *cipher, uint8_t *data, size_t length, GError **error) {
    return (length >= CIPHER_OVERHEAD && transform(cipher, data, length - CIPHER_OVERHEAD, false)) ||
           fail(error, EIO, "damaged or tampered with: it fails authentication");
}
