// Repeatable authenticated encryption: AES-256-GCM under a nonce that is a keyed hash of the data, so
// that a nonce comes again only with the same data. Every call is thread-safe.
#pragma once

#include "base/sha256.h"
#include "source/key.h"

// The nonce and the tag, which follow the ciphertext.
#define CIPHER_OVERHEAD ((size_t)28)

// What the frames of a release's bundles are sealed for.
#define CIPHER_FRAMES "frames"

typedef struct Cipher Cipher;

// What is sealed for one purpose cannot be opened for another.
Cipher *cipher_new(const Key *key, const char *purpose);
void cipher_free(Cipher *cipher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Cipher, cipher_free)

// Encrypts in place. `data` has room for CIPHER_OVERHEAD more bytes.
void cipher_seal(const Cipher *cipher, uint8_t *data, size_t length);
// Decrypts in place; `length` includes the overhead. Fails with EIO if any byte was changed.
bool cipher_open(const Cipher *cipher, uint8_t *data, size_t length, GError **error);
// A hash that only holders of the key can compute.
Sha256 cipher_hash(const Cipher *cipher, const void *data, size_t length);
