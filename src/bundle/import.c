#include "bundle/import.h"

#include "base/limits.h"
#include "base/text.h"
#include "bundle/feed.h"
#include "bundle/frame_writer.h"
#include "source/window.h"

#include <sys/stat.h>

#define IMPORT_LEVEL 1
#define ROOM_FOR_TWO_COMPRESSORS (32 * MIB)
#define QUOTA_CHECK_STEP (4 * MIB)

struct Import {
    Store *store;
    const Source *archive;
    int fd;
    FrameWriter *frames;
    uint64_t quota_checked_at;
    Window window;
    int64_t window_size;   // as allocated
    uint64_t window_start; // the position when it was empty
};

Import *import_new(Store *store, const Source *archive, int fd) {
    // One thread decodes, which two that compress keep up with.
    unsigned threads = block_cache_stats(store->blocks).capacity < ROOM_FOR_TWO_COMPRESSORS ? 1 : 2;
    Import *import = g_new(Import, 1);
    *import = (Import){store, archive, fd,
                       frame_writer_new(fd, &(FrameOptions){CODEC_ZSTD, IMPORT_LEVEL, threads})};
    return import;
}

uint64_t import_position(const Import *import) {
    return frame_writer_position(import->frames);
}

void import_start_member(Import *import, uint64_t size, bool own_window) {
    frame_writer_align(import->frames, size);
    if (own_window) import->window_start = import_position(import);
}

void import_note_heap(Import *import, int64_t before) {
    int64_t step = window_heap_step(before);
    import->window_size = MAX(import->window_size + step, 0);
    if (step) import->window_start = import_position(import);
}

bool import_fail_write(Store *store, GError **error) {
    return fail_within(
        error, "its import needs room in %s, or another --cache-dir: ", disk_cache_directory(store->disk));
}

static bool check_quota(Import *import, uint64_t position, GError **error) {
    if (position - import->quota_checked_at < QUOTA_CHECK_STEP) return true;
    import->quota_checked_at = position;
    uint64_t quota = disk_cache_quota(import->store->disk);
    struct stat status;
    if (fstat(import->fd, &status) || (uint64_t)status.st_size <= quota) return true;
    g_autofree char *size = text_format_size(quota);
    return fail(error, EDQUOT,
                "it must be imported, and does not fit the disk quota of %s; raise --disk-quota", size);
}

// A small file touches little of a large window.
static bool check_window(Import *import, uint64_t position, GError **error) {
    uint64_t size = (uint64_t)import->window_size;
    return window_reserve(&import->window, import->store->blocks, MIN(position - import->window_start, size),
                          size, error);
}

bool import_write(Import *import, const void *data, size_t length, GError **error) {
    uint64_t end = import_position(import) + length;
    return feed_check_import_size(import->archive, end, error) && check_quota(import, end, error) &&
           check_window(import, end, error) &&
           (frame_writer_write(import->frames, data, length, error) ||
            import_fail_write(import->store, error));
}

GBytes *import_finish(Import *import, GError **error) {
    GBytes *frames = frame_writer_finish(import->frames, error);
    if (!frames) import_fail_write(import->store, error);
    return frames;
}

void import_free(Import *import) {
    window_clear(&import->window);
    frame_writer_free(import->frames);
    g_free(import);
}
