// The cache directory. Anything in it may vanish at any time, and several processes may share it.
// Every call is thread-safe.
#pragma once

#include "base/error.h"

#include <stdint.h>

// An item is named by a SHA-256 in hexadecimal. It may be several files, whose names start with that.
#define DISK_NAME_LENGTH 64

typedef struct DiskCache DiskCache;

// With a NULL `directory`, the user's cache directory. Nothing is created until it is needed.
DiskCache *disk_cache_new(const char *directory);
// Before any other use. 0 leaves the default.
void disk_cache_set_quota(DiskCache *cache, uint64_t quota);
void disk_cache_free(DiskCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DiskCache, disk_cache_free)
const char *disk_cache_directory(const DiskCache *cache);
uint64_t disk_cache_quota(const DiskCache *cache);

// Where an item of one kind, such as "bundles", is kept. eviction.c lists the kinds.
char *disk_cache_path(const DiskCache *cache, const char *kind, const char *name);
// Makes the folders that an item's path needs.
bool disk_cache_prepare(const char *path, GError **error);
// Opens a file, and makes it and its folders if need be. Leaves the cause in errno.
int disk_cache_create(const char *path, int flags);

// While a pin lasts, no process evicts the item.
typedef struct DiskPin DiskPin;
DiskPin *disk_cache_pin(DiskCache *cache, const char *name);
void disk_pin_free(DiskPin *pin);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DiskPin, disk_pin_free)
// A file was last used at its mtime. This says otherwise, for one whose times must not change.
void disk_cache_note_use(DiskCache *cache, const char *name);

// These count bytes that are about to be written, or have been, and evict to stay within the quota. They
// return false if what is in use leaves no room.
bool disk_cache_will_grow(DiskCache *cache, uint64_t bytes);
bool disk_cache_has_grown(DiskCache *cache, uint64_t bytes);
// Fails, saying how much is lacking, unless this many more bytes fit beside all that is pinned.
bool disk_cache_check_room(DiskCache *cache, uint64_t bytes, GError **error);

typedef struct {
    uint64_t kept, pinned, freed;
} DiskUsage;
// Evicts until at most `size` bytes remain, or only what is in use.
bool disk_cache_trim(DiskCache *cache, uint64_t size, DiskUsage *usage, GError **error);
