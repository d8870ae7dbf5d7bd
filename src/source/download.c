#include "source/download.h"

#include "net/url.h"

#include <string.h>

#define STREAMS 4
// Reads come a little out of order, and skip small files.
#define STREAM_SLACK MIB
// Less than this is a file's header, or a few small files.
#define STREAM_AFTER (512 * KIB)
#define LONGEST_LEAD (32 * MIB)
#define LONGEST_STEP (2 * MIB)

// Reads that follow one another, from one that had to wait.
typedef struct {
    uint64_t consumed, position, fetched_to;
} Stream;

typedef struct {
    Source source;
    RemoteFile file;
    unsigned flags;
    DiskPin *pin;
    GMutex lock; // guards the rest
    Stream streams[STREAMS];
    unsigned next_stream;
} Download;

typedef struct {
    Source *source;
    Range range;
} Ahead;

const RemoteFile *download_file(const Source *source) {
    return &((const Download *)source)->file;
}

static void fetch_ahead(void *item) {
    g_autofree Ahead *ahead = item;
    g_autoptr(Source) source = ahead->source;
    const RemoteFile *file = download_file(source);
    if (!http_stats(file->store->http).offline) transfer_range(file, ahead->range, NULL, NULL);
}

static Stream *find_stream(Download *download, uint64_t offset) {
    for (Stream *stream = download->streams; stream < download->streams + STREAMS; stream++)
        if (stream->fetched_to && offset + STREAM_SLACK >= stream->position &&
            offset <= stream->position + STREAM_SLACK)
            return stream;
    return NULL;
}

// The lead is never more than the reader has consumed, so at most half of what is fetched is wasted.
static void follow(Download *download, Range read) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&download->lock);
    Stream *stream = find_stream(download, read.start);
    if (!stream) return;
    Store *store = download->file.store;
    stream->consumed += read.end - read.start;
    stream->position = MAX(stream->position, read.end);
    stream->fetched_to = MAX(stream->fetched_to, stream->position);
    uint64_t lead = MIN(MIN(stream->consumed, LONGEST_LEAD), disk_cache_quota(store->disk) / 8);
    uint64_t step = MIN(lead / 2, LONGEST_STEP);
    while (lead >= STREAM_AFTER && stream->fetched_to < download->source.size &&
           stream->fetched_to + step <= stream->position + lead) {
        Range next = transfer_align(&download->file, (Range){stream->fetched_to, stream->fetched_to + step});
        stream->fetched_to = next.end;
        store_run_later(store, fetch_ahead,
                        g_memdup2(&(Ahead){source_ref(&download->source), next}, sizeof(Ahead)));
    }
}

static bool is_in_stream(Download *download, uint64_t offset) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&download->lock);
    for (const Stream *stream = download->streams; stream < download->streams + STREAMS; stream++)
        if (offset >= stream->position && offset < stream->fetched_to) return true;
    return false;
}

// A guess leaves a stream's lead alone: the stream would stop if its reader no longer came for it.
static bool download_read(Source *source, void *buffer, size_t length, uint64_t offset, Pace pace,
                          GError **error) {
    Download *download = (Download *)source;
    if ((pace == PACE_GUESS && is_in_stream(download, offset)) ||
        !pages_read(&download->file.pages, buffer, length, offset, pace))
        return fail_code(error, EWOULDBLOCK);
    download->file.store->bytes_read += length;
    if (pace != PACE_GUESS) follow(download, (Range){offset, offset + length});
    return true;
}

bool download_get(Source *source, Range range, GError **error) {
    Download *download = (Download *)source;
    Range missing = range = transfer_align(&download->file, range);
    if (!transfer_find_missing(&download->file, &missing)) return true;
    g_mutex_lock(&download->lock);
    if (!find_stream(download, range.start))
        download->streams[download->next_stream++ % STREAMS] = (Stream){0, range.start, range.end};
    g_mutex_unlock(&download->lock);
    g_autoptr(GError) cause = NULL;
    if (transfer_range(&download->file, range, NULL, &cause)) return true;
    // Any other code would tell a reader something untrue about its own file.
    g_autofree char *url = url_public(download->file.url);
    return fail(error, error_code(cause) == EINTR ? EINTR : EIO, "%s: %s", url, cause->message);
}

bool download_distrust(Source *source, Range range) {
    const RemoteFile *file = download_file(source);
    if (!file->digests) pages_discard(&file->pages, range);
    return !file->digests;
}

static void download_locate(Source *source, uint64_t offset, uint64_t length, GArray *spans) {
    g_array_append_vals(spans, &(Span){source_ref(source), offset, length}, 1);
}

static void download_clear(void *source) {
    Download *download = source;
    if (download->flags & DOWNLOAD_SCRATCH)
        pages_discard(&download->file.pages, (Range){0, download->source.size});
    g_clear_pointer(&download->pin, disk_pin_free);
    g_free((char *)download->file.url);
    g_free((char *)download->file.validator);
    g_free((Sha256 *)download->file.digests);
}

Source *download_new(const RemoteFile *file, unsigned flags) {
    static const SourceOps ops = {.read = download_read, .clear = download_clear, .locate = download_locate};
    Download *download = g_atomic_rc_box_new0(Download);
    uint64_t size = file->pages.size, blocks = (size + TRANSFER_BLOCK - 1) / TRANSFER_BLOCK;
    download->source = (Source){&ops, size, flags & DOWNLOAD_ON_DEMAND};
    download->file = (RemoteFile){file->store, file->pages, g_strdup(file->url), g_strdup(file->validator),
                                  g_memdup2(file->digests, blocks * sizeof(Sha256))};
    download->flags = flags;
    if (!(flags & DOWNLOAD_ON_DEMAND)) download->pin = disk_cache_pin(file->store->disk, file->pages.name);
    return &download->source;
}
