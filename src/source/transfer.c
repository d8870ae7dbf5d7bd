#include "source/transfer.h"

#include "base/clock.h"
#include "base/io.h"

#include <inttypes.h>
#include <string.h>

#define FIRST_PAUSE (200 * MICROSECOND)
#define LONGEST_PAUSE (8 * MILLISECOND)
// Past the pages of the first segment. Whoever locks it is getting the whole file.
#define CLAIM ((Range){SEGMENT_LENGTH, SEGMENT_LENGTH + 1})

static uint64_t block_start(uint64_t offset) {
    return offset - offset % TRANSFER_BLOCK;
}

Range transfer_align(const RemoteFile *file, Range range) {
    return (Range){block_start(range.start),
                   MIN(block_start(range.end + TRANSFER_BLOCK - 1), file->pages.size)};
}

bool transfer_find_missing(const RemoteFile *file, Range *range) {
    if (!pages_find_missing(&file->pages, range)) return false;
    *range = transfer_align(file, *range);
    return true;
}

// Watches another's transfer, which may belong to a process that has been stopped.
typedef struct {
    int64_t pause, check_at;
    uint64_t reached;
    bool given_up;
} Vigil;

static bool keep_vigil(Vigil *vigil, const RemoteFile *file, Range theirs, GError **error) {
    int64_t now = clock_now();
    if (now >= vigil->check_at) {
        uint64_t reached = pages_find_missing(&file->pages, &theirs) ? theirs.start : theirs.end;
        vigil->given_up = vigil->check_at && reached == vigil->reached;
        vigil->reached = reached;
        vigil->check_at = now + http_patience(file->store->http);
    }
    vigil->pause = CLAMP(vigil->pause + vigil->pause / 2, FIRST_PAUSE, LONGEST_PAUSE);
    return http_pause(file->store->http, vigil->pause, error);
}

typedef struct {
    HttpRequest request;
    const RemoteFile *file;
    Range wanted; // its start follows the pages that are stored
    Progress *progress;
    uint64_t reported, charged_to;
    Vigil vigil;
    bool whole; // the caller has the claim, and wants everything

    // Of one attempt.
    Range kept;        // of the body
    uint64_t position; // of the next byte of the body
    bool partial;
    int segment, claim;
    uint64_t segment_end;
    uint8_t *block; // what has come of the block at `position`; NULL until an answer begins
} Transfer;

static void drop_descriptor(int *fd) {
    if (*fd >= 0) close(g_steal_fd(fd));
}

static void transfer_clear(Transfer *transfer) {
    drop_descriptor(&transfer->segment);
    drop_descriptor(&transfer->claim);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Transfer, transfer_clear)

static void report(Transfer *transfer, uint64_t reached) {
    if (!transfer->progress || reached <= transfer->reported) return;
    progress_add(transfer->progress, reached - transfer->reported);
    transfer->reported = reached;
}

static bool make_room(Transfer *transfer, Range range) {
    if (range.end <= transfer->charged_to) return true;
    transfer->charged_to = range.end;
    return disk_cache_will_grow(transfer->file->store->disk, pages_cost(range));
}

static bool enter_segment(Transfer *transfer, uint64_t offset, GError **error) {
    if (transfer->segment >= 0 && transfer->segment_end == segment_end(offset)) return true;
    drop_descriptor(&transfer->segment);
    transfer->segment_end = segment_end(offset);
    return (transfer->segment = pages_open(&transfer->file->pages, offset, error)) >= 0;
}

static bool store(Transfer *transfer, const uint8_t *data, size_t length, uint64_t offset, GError **error) {
    const RemoteFile *file = transfer->file;
    if (offset < transfer->kept.start) return true;
    if (file->digests) {
        Sha256 found = sha256_of(data, length);
        if (!sha256_equal(&found, &file->digests[offset / TRANSFER_BLOCK]))
            return fail(error, EAGAIN, "the server sent wrong bytes at offset %" PRIu64, offset);
    }
    if (offset + length > transfer->charged_to &&
        !make_room(transfer, (Range){offset, MIN(offset + MIB, transfer->kept.end)}) && transfer->whole)
        return fail(error, EDQUOT, "it does not fit the disk quota; raise --disk-quota");
    if (!enter_segment(transfer, offset, error) ||
        !pages_write(&file->pages, transfer->segment, data, length, offset, error))
        return false;
    // Without ranges an attempt cannot be resumed, so it is no progress until it is complete.
    if (transfer->partial) transfer->request.offset = offset + length;
    if (offset >= transfer->wanted.start) report(transfer, MIN(offset + length, transfer->wanted.end));
    return true;
}

static bool same_validator(const char *a, const char *b) {
    return !strcmp(a + (g_str_has_prefix(a, "W/") ? 2 : 0), b + (g_str_has_prefix(b, "W/") ? 2 : 0));
}

// The server sends everything each time, so all of it is kept, by one thread, if it fits.
static bool begin_unranged(Transfer *transfer, GError **error) {
    const RemoteFile *file = transfer->file;
    Range claim = CLAIM;
    if (transfer->whole || file->pages.size > disk_cache_quota(file->store->disk) / 2) return true;
    transfer->kept = (Range){0, file->pages.size};
    if (transfer->claim < 0 && (transfer->claim = pages_open(&file->pages, 0, error)) < 0) return false;
    if (!transfer->vigil.given_up && !pages_try_lock(transfer->claim, &claim)) return fail_code(error, EBUSY);
    transfer->charged_to = 0;
    return true;
}

static int64_t buffers_size(const Store *store) {
    return (int64_t)(TRANSFER_BLOCK + http_buffer_size(store->http));
}

static bool on_begin(HttpRequest *request, const HttpAnswer *answer, GError **error) {
    Transfer *transfer = (Transfer *)request;
    const RemoteFile *file = transfer->file;
    if (!transfer->block) {
        block_cache_set_aside(file->store->blocks, buffers_size(file->store));
        transfer->block = g_malloc(TRANSFER_BLOCK);
    }
    transfer->partial = answer->partial;
    transfer->position = answer->offset;
    transfer->kept = (Range){request->offset, transfer->wanted.end};
    if (answer->partial && (answer->encoded || !request->end)) {
        request->end = 0;
        return fail(error, EAGAIN, "the server sent a range that cannot be used");
    }
    if (answer->partial && answer->offset != request->offset)
        return fail(error, EAGAIN, "the server sent offset %" PRIu64 " when asked for %" PRIu64,
                    answer->offset, request->offset);
    bool sizes_known = answer->size != HTTP_UNKNOWN_SIZE && file->pages.size != HTTP_UNKNOWN_SIZE;
    if ((sizes_known && answer->size != file->pages.size) ||
        (file->validator && !answer->encoded && !same_validator(file->validator, answer->validator)))
        return fail(error, EAGAIN,
                    "the server now has a different file; `bundlefs layers MOUNTPOINT refresh` loads it");
    return answer->partial || begin_unranged(transfer, error);
}

static bool on_take(HttpRequest *request, const uint8_t *data, size_t length, GError **error) {
    Transfer *transfer = (Transfer *)request;
    for (size_t step; length; data += step, length -= step) {
        if (transfer->position >= transfer->file->pages.size)
            return fail(error, EAGAIN, "the server sent more than the file's size");
        if ((request->satisfied = transfer->position >= transfer->kept.end)) return true;
        uint64_t start = block_start(transfer->position);
        size_t size = MIN(TRANSFER_BLOCK, transfer->file->pages.size - start),
               held = transfer->position - start;
        step = MIN(length, size - held);
        transfer->position += step;
        if (step < size) memcpy(transfer->block + held, data, step);
        if (held + step == size && !store(transfer, step < size ? transfer->block : data, size, start, error))
            return false;
    }
    return true;
}

static bool on_finish(HttpRequest *request, GError **error) {
    Transfer *transfer = (Transfer *)request;
    uint64_t start = block_start(transfer->position);
    if (transfer->file->pages.size == HTTP_UNKNOWN_SIZE)
        return start == transfer->position ||
               store(transfer, transfer->block, transfer->position - start, start, error);
    return transfer->position >= transfer->kept.end ||
           fail(error, EAGAIN, "the server's answer ends early, at offset %" PRIu64, transfer->position);
}

static Transfer transfer_new(const RemoteFile *file, Progress *progress, uint64_t start) {
    return (Transfer){{file->url, .begin = on_begin, .take = on_take, .finish = on_finish},
                      file,
                      .progress = progress,
                      .reported = start,
                      .segment = -1,
                      .claim = -1};
}

static bool request(Transfer *transfer, Range range, GError **error) {
    const RemoteFile *file = transfer->file;
    transfer->wanted = range;
    transfer->request.offset = range.start;
    transfer->request.end = transfer->whole ? 0 : range.end;
    transfer->request.satisfied = false;
    bool ok = http_get(file->store->http, &transfer->request, error);
    if (transfer->block) block_cache_set_aside(file->store->blocks, -buffers_size(file->store));
    g_clear_pointer(&transfer->block, g_free);
    return ok;
}

static bool is_claimed(const RemoteFile *file) {
    g_auto(Fd) fd = pages_open(&file->pages, 0, NULL);
    return !pages_try_lock(fd, &(Range){CLAIM.start, CLAIM.end});
}

// Gets the start of a run of missing blocks, or waits a moment for whoever is getting it. Narrows `run` to
// what is done.
static bool advance(Transfer *transfer, Range *run, bool *claimed, GError **error) {
    const RemoteFile *file = transfer->file;
    Range mine = *run, lock = mine, again;
    run->end = run->start;
    if ((*claimed = *claimed && !transfer->vigil.given_up && is_claimed(file)))
        return keep_vigil(&transfer->vigil, file, (Range){0, file->pages.size}, error);
    make_room(transfer, mine);
    if (!enter_segment(transfer, mine.start, error)) return false;
    for (; !transfer->vigil.given_up && !pages_try_lock(transfer->segment, &lock); lock = mine) {
        if (lock.start <= mine.start) return keep_vigil(&transfer->vigil, file, lock, error);
        mine.end = lock.start;
    }
    again = mine;
    if (!transfer_find_missing(file, &again) || again.start != mine.start) return true;
    g_autoptr(GError) cause = NULL;
    if (request(transfer, again, &cause)) run->end = again.end;
    if (!cause || (*claimed = error_code(cause) == EBUSY)) return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

bool transfer_range(const RemoteFile *file, Range range, Progress *progress, GError **error) {
    g_auto(Transfer) transfer = transfer_new(file, progress, range.start);
    bool claimed = false;
    for (Range run = range; transfer_find_missing(file, &run); run = (Range){run.end, range.end}) {
        report(&transfer, run.start);
        if (!advance(&transfer, &run, &claimed, error)) return false;
        drop_descriptor(&transfer.segment);
        drop_descriptor(&transfer.claim);
    }
    report(&transfer, range.end);
    return true;
}

int transfer_claim(const RemoteFile *file, GError **error) {
    g_auto(Fd) fd = pages_open(&file->pages, 0, error);
    for (Vigil vigil = {0};
         fd >= 0 && !vigil.given_up && !pages_try_lock(fd, &(Range){CLAIM.start, CLAIM.end});)
        if (!keep_vigil(&vigil, file, (Range){0, file->pages.size}, error)) return -1;
    return g_steal_fd(&fd);
}

bool transfer_whole(RemoteFile *file, Progress *progress, GError **error) {
    g_auto(Transfer) transfer = transfer_new(file, progress, 0);
    transfer.whole = true;
    bool ok = request(&transfer, (Range){0, file->pages.size}, error);
    if (ok) file->pages.size = transfer.position;
    return ok;
}
