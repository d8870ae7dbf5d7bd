#include "store/pages.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/io.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#define PAGES_IN_SEGMENT (SEGMENT_LENGTH / PAGE_LENGTH)
// Marking every use would write to the disk for every read.
#define USE_RESOLUTION SECOND

// A segment starts with a checksum for each page, which is 0 until the page has been written.
typedef uint64_t Table[PAGES_IN_SEGMENT];

static char *segment_path(const Pages *pages, uint64_t offset) {
    g_autofree char *name = g_strdup_printf("%s.%" PRIu64, pages->name, offset / SEGMENT_LENGTH);
    return disk_cache_path(pages->cache, "pages-1", name);
}

static size_t slot_of(uint64_t offset) {
    return offset % SEGMENT_LENGTH / PAGE_LENGTH;
}

static uint64_t place_of(uint64_t offset) {
    return sizeof(Table) + offset % SEGMENT_LENGTH;
}

static uint64_t page_start(uint64_t offset) {
    return offset - offset % PAGE_LENGTH;
}

// It depends on the name and the offset, so that a page in the wrong place is damaged too.
static uint64_t checksum(const Pages *pages, const uint8_t *page, size_t length, uint64_t offset) {
    return (hash_bytes(page, length) + hash_bytes(pages->name, DISK_NAME_LENGTH) + offset) | 1;
}

// Returns the segment, or -1 with an empty table.
static int open_table(const Pages *pages, uint64_t offset, Table table, Pace pace) {
    g_autofree char *path = segment_path(pages, offset);
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) || io_read_at(fd, table, sizeof(Table), 0, pace) != sizeof(Table)) {
        memset(table, 0, sizeof(Table));
        return -1;
    }
    if (clock_read(CLOCK_REALTIME) - clock_from_timespec(status.st_mtim) > USE_RESOLUTION) futimens(fd, NULL);
    return g_steal_fd(&fd);
}

static bool read_pages(const Pages *pages, int fd, const Table table, uint8_t *data, Range range, Pace pace) {
    size_t length = range.end - range.start;
    if (io_read_at(fd, data, length, place_of(range.start), pace) != (ssize_t)length) return false;
    for (uint64_t at = range.start; at < range.end; at += PAGE_LENGTH, data += PAGE_LENGTH)
        if (table[slot_of(at)] != checksum(pages, data, MIN(PAGE_LENGTH, range.end - at), at)) return false;
    return true;
}

static Range page_at(const Pages *pages, uint64_t offset) {
    return (Range){page_start(offset), MIN(page_start(offset) + PAGE_LENGTH, pages->size)};
}

// Damage is rarely confined to one page, and is better fetched in one request.
static void discard_damaged(const Pages *pages, int fd, const Table table, uint64_t offset) {
    uint8_t data[PAGE_LENGTH];
    uint64_t end = segment_end(offset);
    for (uint64_t at = end - SEGMENT_LENGTH; at < MIN(end, pages->size); at += PAGE_LENGTH)
        if (table[slot_of(at)] && !read_pages(pages, fd, table, data, page_at(pages, at), PACE_WAIT))
            pages_discard(pages, page_at(pages, at));
}

static bool read_segment(const Pages *pages, uint8_t *buffer, Range range, Pace pace) {
    Table table;
    g_auto(Fd) fd = open_table(pages, range.start, table, pace);
    for (size_t slot = slot_of(range.start); slot <= slot_of(range.end - 1); slot++)
        if (!table[slot]) return false;
    for (uint64_t at = range.start, end; at < range.end; buffer += end - at, at = end) {
        uint8_t edge[PAGE_LENGTH];
        Range page = page_at(pages, at);
        bool whole = at == page.start && page.end <= range.end;
        end = whole ? MAX(page_start(range.end), page.end) : MIN(page.end, range.end);
        if (!read_pages(pages, fd, table, whole ? buffer : edge, whole ? (Range){at, end} : page, pace)) {
            if (pace != PACE_QUICK) discard_damaged(pages, fd, table, at);
            return false;
        }
        if (!whole) memcpy(buffer, edge + (at - page.start), end - at);
    }
    return true;
}

bool pages_read(const Pages *pages, void *buffer, size_t length, uint64_t offset, Pace pace) {
    for (uint64_t at = offset, end = offset + length; at < end; at = segment_end(at))
        if (!read_segment(pages, (uint8_t *)buffer + (at - offset), (Range){at, MIN(end, segment_end(at))},
                          pace))
            return false;
    return true;
}

bool pages_find_missing(const Pages *pages, Range *range) {
    for (uint64_t at = page_start(range->start); range->start < range->end && at < range->end;) {
        Table table;
        g_auto(Fd) fd = open_table(pages, at, table, PACE_WAIT);
        uint64_t end = MIN(range->end, segment_end(at));
        while (at < end && table[slot_of(at)]) at += PAGE_LENGTH;
        if (at >= end) continue;
        range->start = at;
        while (at < end && !table[slot_of(at)]) at += PAGE_LENGTH;
        range->end = MIN(at, pages->size);
        return true;
    }
    return false;
}

void pages_discard(const Pages *pages, Range range) {
    static const Table zeros;
    for (uint64_t at = range.start; at < range.end; at = segment_end(at)) {
        g_autofree char *path = segment_path(pages, at);
        uint64_t end = MIN(range.end, segment_end(at));
        if (at % SEGMENT_LENGTH == 0 && end == MIN(pages->size, segment_end(at)) && !unlink(path)) continue;
        g_auto(Fd) fd = open(path, O_WRONLY | O_CLOEXEC);
        io_write_at(fd, zeros, (slot_of(end - 1) + 1 - slot_of(at)) * sizeof *zeros,
                    slot_of(at) * sizeof *zeros);
    }
}

uint64_t pages_cost(Range range) {
    return sizeof(Table) + (range.end - range.start + sizeof(Table) - 1) / sizeof(Table) * sizeof(Table);
}

int pages_open(const Pages *pages, uint64_t offset, GError **error) {
    g_autofree char *path = segment_path(pages, offset);
    int fd = disk_cache_create(path, O_RDWR);
    if (fd < 0) error_set_from_errno(error, "downloads need a writable --cache-dir: cannot create %s", path);
    return fd;
}

bool pages_write(const Pages *pages, int segment, const uint8_t *data, size_t length, uint64_t offset,
                 GError **error) {
    Table table;
    size_t count = 0;
    for (size_t done = 0; done < length; done += PAGE_LENGTH)
        table[count++] = checksum(pages, data + done, MIN(PAGE_LENGTH, length - done), offset + done);
    return (io_write_at(segment, data, length, place_of(offset)) &&
            io_write_at(segment, table, count * sizeof *table, slot_of(offset) * sizeof *table)) ||
           fail_errno(error, "cannot write to the cache directory %s", disk_cache_directory(pages->cache));
}

// Locks are on offsets in the download. A filesystem without them costs only repeated downloads.
bool pages_try_lock(int segment, Range *range) {
    for (;;) {
        struct flock lock = {F_WRLCK, SEEK_SET, (off_t)range->start, (off_t)(range->end - range->start)};
        if (!fcntl(segment, F_OFD_SETLK, &lock) || errno != EAGAIN || fcntl(segment, F_OFD_GETLK, &lock))
            return true;
        if (lock.l_type == F_UNLCK) continue;
        *range = (Range){(uint64_t)lock.l_start, (uint64_t)(lock.l_start + lock.l_len)};
        return false;
    }
}
