// The cache directory. Anything in it may vanish at any time, and several processes may share it.
#pragma once

#include "base/error.h"

typedef struct DiskCache DiskCache;

// With a NULL `directory`, the user's cache directory. Nothing is created until it is needed.
DiskCache *disk_cache_new(const char *directory);
void disk_cache_free(DiskCache *cache);
const char *disk_cache_directory(const DiskCache *cache);

// Where an item of one kind, such as "index", is kept.
char *disk_cache_path(const DiskCache *cache, const char *kind, const char *name);
// Makes the folders that an item's path needs.
bool disk_cache_prepare(const char *path, GError **error);
