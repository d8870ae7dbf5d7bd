#include "bundle/record.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/io.h"
#include "base/limits.h"

#include <string.h>

#define RECORD_MAGIC "BFSRECRD"
#define RECORD_VERSION 2
// Checking an index this small takes less time than syncing it once.
#define CHECKED_ON_EVERY_LOAD (2 * MIB)

typedef struct {
    char magic[8];
    uint64_t version, device, inode, size;
    int64_t mtime, ctime;
} Identity;

typedef struct {
    Identity identity;
    uint64_t index_at, imported;
    uint64_t has_seal; // 0 in a small record, and where the filesystem's times are too coarse to hold one
    uint64_t checksum;
} Stamp;

static Identity identity_of(const struct stat *file) {
    return (Identity){RECORD_MAGIC,
                      RECORD_VERSION,
                      file->st_dev,
                      file->st_ino,
                      (uint64_t)file->st_size,
                      clock_from_timespec(file->st_mtim),
                      clock_from_timespec(file->st_ctim)};
}

// A large record is synced and then sealed with an mtime that follows from its stamp. Any later write
// breaks the seal, so a sealed record needs no check, and loading costs the same at any size.
static long seal_of(const Stamp *stamp) {
    return (long)(hash_bytes(stamp, sizeof *stamp) % SECOND);
}

// Returns whether the filesystem kept it.
static bool set_mtime(int fd, long nanoseconds) {
    struct stat status;
    return !futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {time(NULL) - 1, nanoseconds}}) &&
           !fstat(fd, &status) && status.st_mtim.tv_nsec == nanoseconds;
}

static uint64_t checksum_of(const Stamp *stamp, GBytes *index) {
    return hash_bytes(stamp, offsetof(Stamp, checksum)) ^
           hash_bytes(g_bytes_get_data(index, NULL), g_bytes_get_size(index));
}

static bool map(Record *record, int fd, const Stamp *stamp, bool intact, bool own, GError **error) {
    g_autoptr(GMappedFile) mapping = g_mapped_file_new_from_fd(fd, false, error);
    if (!mapping) return false;
    g_autoptr(GBytes) whole = g_mapped_file_get_bytes(mapping);
    size_t end = g_bytes_get_size(whole) - sizeof *stamp;
    if (stamp->index_at > end || stamp->index_at % 8) return fail_code(error, EIO);
    g_autoptr(GBytes) index = g_bytes_new_from_bytes(whole, stamp->index_at, end - stamp->index_at);
    if (!intact && checksum_of(stamp, index) != stamp->checksum) return fail_code(error, EIO);
    if (!index_open(&record->index, index, own, error)) return false;
    record->payload = g_bytes_new_from_bytes(whole, 0, stamp->index_at);
    record->imported = stamp->imported;
    return true;
}

bool record_finish(Record *record, int fd, GBytes *index, const struct stat *file, bool imported,
                   GError **error) {
    size_t size;
    const void *bytes = g_bytes_get_data(index, &size);
    Stamp stamp = {identity_of(file), ((uint64_t)lseek(fd, 0, SEEK_END) + 7) / 8 * 8, imported};
    bool large = stamp.index_at || size > CHECKED_ON_EVERY_LOAD;
    stamp.has_seal = large && set_mtime(fd, 1);
    stamp.checksum = checksum_of(&stamp, index);
    if (!io_write_at(fd, bytes, size, stamp.index_at) ||
        !io_write_at(fd, &stamp, sizeof stamp, stamp.index_at + size) || (large && fdatasync(fd)))
        return fail(error, ENOSPC, "cannot write: %s", g_strerror(errno));
    if (stamp.has_seal) set_mtime(fd, seal_of(&stamp));
    return map(record, fd, &stamp, true, true, error);
}

bool record_load(Record *record, int fd, const struct stat *file) {
    struct stat status;
    Stamp stamp;
    Identity wanted = identity_of(file);
    if (fstat(fd, &status) || status.st_size < (off_t)sizeof stamp ||
        io_read_at(fd, &stamp, sizeof stamp, (uint64_t)status.st_size - sizeof stamp, PACE_WAIT) !=
            sizeof stamp ||
        memcmp(&stamp.identity, &wanted, sizeof wanted) != 0)
        return false;
    // A payload has no checksum of its own, so a record that was written to since it was sealed is made
    // again.
    if (stamp.has_seal && status.st_mtim.tv_nsec != seal_of(&stamp)) return false;
    bool own = status.st_uid == geteuid() || status.st_uid == 0;
    return map(record, fd, &stamp, stamp.has_seal && own, own, NULL);
}

void record_clear(Record *record) {
    index_clear(&record->index);
    g_clear_pointer(&record->payload, g_bytes_unref);
}
