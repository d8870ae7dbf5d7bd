#include "source/key.h"

#include "base/draft.h"
#include "base/libcrypto.h"
#include "base/sha256.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define KEY_ID_DIGITS 16
#define LONGEST_KEY_FILE 256

// A key is written as a digest is.
G_STATIC_ASSERT(sizeof(Key) == sizeof(Sha256));

static Sha256Text format(const Key *key) {
    Sha256 digits;
    memcpy(digits.bytes, key->bytes, KEY_SIZE);
    return sha256_format(&digits);
}

bool key_generate(const char *path, Key *key, GError **error) {
    if (RAND_priv_bytes(key->bytes, KEY_SIZE) != 1)
        return fail(error, EIO, "there is no source of randomness");
    g_autofree char *line = g_strdup_printf(KEY_PREFIX "%s\n", format(key).text);
    g_auto(Draft) draft = DRAFT_INIT;
    if (!draft_open_for(&draft, path, 0600, error)) return false;
    if (io_write(draft.fd, line, strlen(line)) && !fsync(draft.fd) && draft_link(&draft, AT_FDCWD, path) &&
        !fsync(draft.dir_fd))
        return true;
    return errno == EEXIST
               ? fail(error, EEXIST, "%s exists, and releases may depend on it; choose another name", path)
               : fail_errno(error, "cannot write %s", path);
}

// Through a stream, so that a key can come from a pipe and never touch a disk.
static bool key_load(const char *path, Key *key, GError **error) {
    if (g_str_has_prefix(path, KEY_PREFIX))
        return fail(error, EINVAL, "a key was given in place of a key file's name");
    char text[LONGEST_KEY_FILE + 1] = "";
    FILE *file = fopen(path, "re");
    int cause = !file || (!fread(text, 1, LONGEST_KEY_FILE, file) && ferror(file)) ? errno : 0;
    if (file) fclose(file);
    if (cause) return fail(error, cause, "cannot read the key file %s: %s", path, g_strerror(cause));
    const char *line = strstr(g_strchomp(text), KEY_PREFIX);
    Sha256 digits;
    if (!line || !sha256_parse(line + strlen(KEY_PREFIX), &digits))
        return fail(error, EINVAL, "%s is not a key file; `bundlefs keygen` makes one", path);
    memcpy(key->bytes, digits.bytes, KEY_SIZE);
    return true;
}

bool key_ring_load(KeyRing *ring, char *const *paths, GError **error) {
    char *const from_environment[] = {getenv(KEY_FILE_VARIABLE), NULL};
    ring->count = 0;
    for (paths = paths ? paths : from_environment; *paths && **paths; paths++) {
        if (ring->count == LIMIT_KEYS)
            return fail(error, E2BIG, "there are more key files than the limit of %d", LIMIT_KEYS);
        if (!key_load(*paths, &ring->keys[ring->count++], error)) return false;
    }
    return true;
}

const Key *key_ring_find(const KeyRing *ring, const char *id, GError **error) {
    for (unsigned i = 0; i < ring->count; i++) {
        g_autofree char *own = key_id(&ring->keys[i]);
        if (!strcmp(own, id)) return &ring->keys[i];
    }
    return fail_null(error, ENOKEY, "%s; give the key with id %s by --key-file or " KEY_FILE_VARIABLE,
                     ring->count ? "wrong key: it is encrypted with another" : "it is encrypted", id);
}

Key key_derive(const Key *key, const char *purpose) {
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string("digest", "SHA256", 0),
        OSSL_PARAM_construct_octet_string("key", (void *)key->bytes, KEY_SIZE),
        OSSL_PARAM_construct_octet_string("info", (void *)purpose, strlen(purpose)),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF *hkdf = EVP_KDF_fetch(NULL, "HKDF", NULL);
    EVP_KDF_CTX *context = EVP_KDF_CTX_new(hkdf);
    Key derived;
    if (EVP_KDF_derive(context, derived.bytes, KEY_SIZE, parameters) != 1)
        g_error("libcrypto offers no HKDF");
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(hkdf);
    return derived;
}

char *key_id(const Key *key) {
    Key id = key_derive(key, "bundlefs 1 key id");
    return g_strndup(format(&id).text, KEY_ID_DIGITS);
}
