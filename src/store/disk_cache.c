#include "store/disk_cache.h"

#include "base/path.h"

struct DiskCache {
    char *directory;
};

DiskCache *disk_cache_new(const char *directory) {
    g_autofree char *usual = directory ? NULL : g_build_filename(g_get_user_cache_dir(), "bundlefs", NULL);
    DiskCache *cache = g_new(DiskCache, 1);
    cache->directory = path_resolve(directory ? directory : usual);
    return cache;
}

void disk_cache_free(DiskCache *cache) {
    g_free(cache->directory);
    g_free(cache);
}

const char *disk_cache_directory(const DiskCache *cache) {
    return cache->directory;
}

char *disk_cache_path(const DiskCache *cache, const char *kind, const char *name) {
    return g_build_filename(cache->directory, kind, name, NULL);
}

bool disk_cache_prepare(const char *path, GError **error) {
    g_autofree char *folder = g_path_get_dirname(path);
    // Private, because it holds the names and contents of bundles that others may not read.
    return !g_mkdir_with_parents(folder, 0700) || fail_errno(error, "cannot create %s", folder);
}
