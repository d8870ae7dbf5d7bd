#include "store/disk_cache.h"

#include "base/io.h"
#include "base/limits.h"
#include "base/path.h"
#include "base/text.h"
#include "store/eviction.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#define DEFAULT_QUOTA (20 * GIB)
// Even a full cache keeps this much of what is newest: the blocks that readers are about to decode.
#define WORKING_ROOM MIB

struct DiskCache {
    char *directory;
    uint64_t quota;
    GMutex lock; // guards the rest
    char *pins_path;
    int pins_fd;
    uint64_t pins_size;
};

struct DiskPin {
    DiskCache *cache;
    char *name;
};

DiskCache *disk_cache_new(const char *directory) {
    g_autofree char *usual = directory ? NULL : g_build_filename(g_get_user_cache_dir(), "bundlefs", NULL);
    DiskCache *cache = g_new(DiskCache, 1);
    *cache = (DiskCache){path_resolve(directory ? directory : usual), DEFAULT_QUOTA, .pins_fd = -1};
    return cache;
}

void disk_cache_set_quota(DiskCache *cache, uint64_t quota) {
    if (quota) cache->quota = quota;
}

void disk_cache_free(DiskCache *cache) {
    if (cache->pins_fd >= 0) {
        unlink(cache->pins_path);
        close(cache->pins_fd);
    }
    g_free(cache->pins_path);
    g_free(cache->directory);
    g_free(cache);
}

const char *disk_cache_directory(const DiskCache *cache) {
    return cache->directory;
}

uint64_t disk_cache_quota(const DiskCache *cache) {
    return cache->quota;
}

char *disk_cache_path(const DiskCache *cache, const char *kind, const char *name) {
    return g_build_filename(cache->directory, kind, name, NULL);
}

bool disk_cache_prepare(const char *path, GError **error) {
    g_autofree char *folder = g_path_get_dirname(path);
    // Private, because it holds the names and contents of bundles that others may not read.
    return !g_mkdir_with_parents(folder, 0700) || fail_errno(error, "cannot create %s", folder);
}

int disk_cache_create(const char *path, int flags) {
    int fd = open(path, flags | O_CREAT | O_CLOEXEC, 0644);
    return fd < 0 && errno == ENOENT && disk_cache_prepare(path, NULL)
               ? open(path, flags | O_CREAT | O_CLOEXEC, 0644)
               : fd;
}

// The ledger holds an upper estimate of the cache's size. Its lock keeps pinning and evicting apart.
static int lock_ledger(const DiskCache *cache, int operation) {
    g_autofree char *path = disk_cache_path(cache, PINS_FOLDER, "ledger");
    g_auto(Fd) fd = disk_cache_create(path, O_RDWR);
    return fd < 0 || TEMP_FAILURE_RETRY(flock(fd, operation)) ? -1 : g_steal_fd(&fd);
}

// A line that could not be written whole is written over by the next.
static bool write_pin(DiskCache *cache, char sign, const char *name) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    if (cache->pins_fd < 0 && sign == '+') {
        g_autofree char *random = g_uuid_string_random();
        g_autofree char *own = g_compute_checksum_for_string(G_CHECKSUM_SHA256, random, -1);
        g_free(cache->pins_path);
        cache->pins_path = disk_cache_path(cache, PINS_FOLDER, own);
        cache->pins_fd = disk_cache_create(cache->pins_path, O_WRONLY | O_EXCL);
        flock(cache->pins_fd, LOCK_EX);
    }
    g_autofree char *line = g_strdup_printf("%c%s\n", sign, name);
    if (!io_write_at(cache->pins_fd, line, strlen(line), cache->pins_size)) return false;
    cache->pins_size += strlen(line);
    return true;
}

DiskPin *disk_cache_pin(DiskCache *cache, const char *name) {
    g_auto(Fd) ledger = lock_ledger(cache, LOCK_SH);
    // Taking back a pin that was never written would cancel another process's.
    bool pinned = ledger >= 0 && write_pin(cache, '+', name);
    return g_memdup2(&(DiskPin){cache, pinned ? g_strdup(name) : NULL}, sizeof(DiskPin));
}

void disk_pin_free(DiskPin *pin) {
    if (pin->name) write_pin(pin->cache, '-', pin->name);
    g_free(pin->name);
    g_free(pin);
}

void disk_cache_note_use(DiskCache *cache, const char *name) {
    g_autofree char *path = disk_cache_path(cache, USES_FOLDER, name);
    g_auto(Fd) fd = disk_cache_create(path, O_WRONLY);
    futimens(fd, NULL);
}

static bool charge(DiskCache *cache, uint64_t bytes, uint64_t unwritten) {
    g_auto(Fd) ledger = lock_ledger(cache, LOCK_EX);
    if (ledger < 0) return true; // the write will meet the same fault, and report it
    uint64_t size;
    DiskUsage usage = {0};
    if (io_read_at(ledger, &size, sizeof size, 0, PACE_WAIT) != sizeof size || size > cache->quota ||
        (size += bytes) > cache->quota) {
        // Making more room than is needed saves a survey for each of the next writes.
        uint64_t limit = cache->quota - MIN(cache->quota, unwritten);
        usage = eviction_run(cache->directory, &(Eviction){limit, limit - limit / 10, WORKING_ROOM});
        size = usage.kept + unwritten;
    }
    io_write_at(ledger, &size, sizeof size, 0);
    return usage.pinned + unwritten <= cache->quota;
}

bool disk_cache_will_grow(DiskCache *cache, uint64_t bytes) {
    return charge(cache, bytes, bytes);
}

bool disk_cache_has_grown(DiskCache *cache, uint64_t bytes) {
    return charge(cache, bytes, 0);
}

bool disk_cache_trim(DiskCache *cache, uint64_t size, DiskUsage *usage, GError **error) {
    g_auto(Fd) ledger = lock_ledger(cache, LOCK_EX);
    if (ledger < 0) return fail_errno(error, "cannot write to the cache directory %s", cache->directory);
    *usage = eviction_run(cache->directory, &(Eviction){size, size, 0});
    if (usage->freed) io_write_at(ledger, &usage->kept, sizeof usage->kept, 0);
    return true;
}

bool disk_cache_check_room(DiskCache *cache, uint64_t bytes, GError **error) {
    DiskUsage usage;
    struct statvfs disk;
    if (!disk_cache_trim(cache, UINT64_MAX, &usage, error)) return false;
    g_autofree char *needed = text_format_size(bytes), *quota = text_format_size(cache->quota);
    g_autofree char *pinned = text_format_size(usage.pinned);
    if (bytes > cache->quota || usage.pinned > cache->quota - bytes)
        return fail(
            error, EDQUOT,
            "%s to download do not fit the disk quota of %s, of which %s are in use; raise --disk-quota",
            needed, quota, pinned);
    if (statvfs(cache->directory, &disk) || !disk.f_blocks || disk.f_bavail * disk.f_frsize >= bytes)
        return true;
    g_autofree char *free = text_format_size(disk.f_bavail * disk.f_frsize);
    return fail(
        error, ENOSPC,
        "%s to download do not fit the %s free in %s; run `bundlefs gc --all`, or choose another --cache-dir",
        needed, free, cache->directory);
}
