// The secret from which all of a release's encryption keys are derived, and the file that holds it.
#pragma once

#include "base/error.h"
#include "base/limits.h"

#define KEY_SIZE 32
#define KEY_PREFIX "bundlefs-key-1:"
// As key_generate writes it: the prefix, the digits and a newline.
#define KEY_FILE_SIZE (sizeof KEY_PREFIX + 2 * (size_t)KEY_SIZE)
#define KEY_FILE_VARIABLE "BUNDLEFS_KEY_FILE"

typedef struct {
    uint8_t bytes[KEY_SIZE];
} Key;

typedef struct {
    Key keys[LIMIT_KEYS];
    unsigned count;
} KeyRing;

// Writes a new key to a new file that only its owner can read.
bool key_generate(const char *path, Key *key, GError **error);
// Reads each of `paths`, or where that is NULL, the file that KEY_FILE_VARIABLE names, if any.
bool key_ring_load(KeyRing *ring, char *const *paths, GError **error);
// The key with an id, or an error that says how to give it.
const Key *key_ring_find(const KeyRing *ring, const char *id, GError **error);

// An independent key for one purpose.
Key key_derive(const Key *key, const char *purpose);
// A public name for the key, which tells nothing about it.
char *key_id(const Key *key);
