#include "bundle/frame_writer.h"

#include "base/hash.h"
#include "base/io.h"

#include <fcntl.h>
#include <string.h>
#include <zstd.h>

#define BATCH_FRAMES 8
#define MOST_THREADS 32
#define MOST_STORED (ZSTD_COMPRESSBOUND(FRAME_SIZE) + CIPHER_OVERHEAD)

// What one thread compresses and writes at a time.
typedef struct {
    uint64_t number;
    Frame frames[BATCH_FRAMES];
    size_t count, used;
    uint8_t data[BATCH_FRAMES * FRAME_SIZE];
    uint8_t stored[BATCH_FRAMES * MOST_STORED];
} Batch;

struct FrameWriter {
    int fd;
    FrameOptions options;
    GThreadPool *pool;
    GAsyncQueue *free_batches;
    unsigned unmade_batches;
    Batch *batch; // being filled
    size_t frame_used;
    uint64_t position, submitted;

    GMutex lock; // guards the rest
    GCond turn;
    uint64_t placed, stored_end;
    GArray *frames;
    int write_errno;
};

static void free_context(void *context) {
    ZSTD_freeCCtx(context);
}

static size_t compress(const FrameOptions *options, const uint8_t *data, size_t size, uint8_t *stored) {
    static GPrivate thread_context = G_PRIVATE_INIT(free_context);
    if (!g_private_get(&thread_context)) g_private_set(&thread_context, ZSTD_createCCtx());
    ZSTD_CCtx *context = g_private_get(&thread_context);
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, options->level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, !options->cipher); // for other tools
    size_t length = ZSTD_compress2(context, stored, ZSTD_COMPRESSBOUND(FRAME_SIZE), data, size);
    if (ZSTD_isError(length)) g_error("zstd ran out of memory");
    if (!options->cipher) return length;
    cipher_seal(options->cipher, stored, length);
    return length + CIPHER_OVERHEAD;
}

static size_t encode(const FrameWriter *writer, Batch *batch) {
    size_t stored = 0;
    const uint8_t *data = batch->data;
    for (Frame *frame = batch->frames; frame < batch->frames + batch->count; data += frame++->size) {
        frame->checksum = hash_bytes(data, frame->size);
        frame->stored_at = stored;
        frame->stored_size =
            writer->options.codec == CODEC_STORED
                ? frame->size
                : (uint32_t)compress(&writer->options, data, frame->size, batch->stored + stored);
        stored += frame->stored_size;
    }
    return stored;
}

// Batches take their places in the file in order, and are then written in any order.
static uint64_t place(FrameWriter *writer, Batch *batch, size_t stored) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    while (writer->placed != batch->number) g_cond_wait(&writer->turn, &writer->lock);
    uint64_t offset = writer->stored_end;
    for (size_t i = 0; i < batch->count; i++) batch->frames[i].stored_at += offset;
    g_array_append_vals(writer->frames, batch->frames, (guint)batch->count);
    writer->stored_end += stored;
    writer->placed++;
    g_cond_broadcast(&writer->turn);
    return offset;
}

static void store_batch(void *item, void *context) {
    FrameWriter *writer = context;
    Batch *batch = item;
    size_t stored = encode(writer, batch);
    uint64_t offset = place(writer, batch, stored);
    if (io_write_at(writer->fd, writer->options.codec == CODEC_STORED ? batch->data : batch->stored, stored,
                    offset))
        sync_file_range(writer->fd, (off_t)offset, (off_t)stored,
                        SYNC_FILE_RANGE_WRITE); // shortens the last fsync
    else
        g_atomic_int_set(&writer->write_errno, errno);
    g_async_queue_push(writer->free_batches, batch);
}

FrameWriter *frame_writer_new(int fd, const FrameOptions *options) {
    unsigned threads = MIN(options->threads ? options->threads : g_get_num_processors(), MOST_THREADS);
    FrameWriter *writer = g_new0(FrameWriter, 1);
    writer->fd = fd;
    writer->options = *options;
    writer->pool = threads > 1 ? g_thread_pool_new(store_batch, writer, (int)threads, true, NULL) : NULL;
    writer->free_batches = g_async_queue_new_full(g_free);
    writer->unmade_batches = threads + 2;
    writer->frames = g_array_new(false, false, sizeof(Frame));
    return writer;
}

static bool check_writes(FrameWriter *writer, GError **error) {
    errno = g_atomic_int_get(&writer->write_errno);
    return !errno || fail_errno(error, "cannot write");
}

static Batch *take_batch(FrameWriter *writer) {
    Batch *batch = writer->unmade_batches ? g_async_queue_try_pop(writer->free_batches)
                                          : g_async_queue_pop(writer->free_batches);
    if (!batch) {
        writer->unmade_batches--;
        batch = g_new(Batch, 1);
    }
    batch->count = batch->used = 0;
    return batch;
}

static void submit(FrameWriter *writer) {
    writer->batch->number = writer->submitted++;
    if (writer->pool)
        g_thread_pool_push(writer->pool, g_steal_pointer(&writer->batch), NULL);
    else
        store_batch(g_steal_pointer(&writer->batch), writer);
}

static void end_frame(FrameWriter *writer) {
    if (!writer->frame_used) return;
    Batch *batch = writer->batch;
    batch->frames[batch->count++] =
        (Frame){.start = writer->position - writer->frame_used, .size = (uint32_t)writer->frame_used};
    writer->frame_used = 0;
    if (batch->count == BATCH_FRAMES) submit(writer);
}

uint8_t *frame_writer_room(FrameWriter *writer, size_t *length, GError **error) {
    if (!check_writes(writer, error)) return NULL;
    if (!writer->batch) writer->batch = take_batch(writer);
    *length = FRAME_SIZE - writer->frame_used;
    return writer->batch->data + writer->batch->used;
}

void frame_writer_commit(FrameWriter *writer, size_t length) {
    writer->batch->used += length;
    writer->frame_used += length;
    writer->position += length;
    if (writer->frame_used == FRAME_SIZE) end_frame(writer);
}

bool frame_writer_write(FrameWriter *writer, const void *data, size_t length, GError **error) {
    for (size_t done = 0, step; done < length; done += step) {
        uint8_t *room = frame_writer_room(writer, &step, error);
        if (!room) return false;
        step = MIN(step, length - done);
        if (data)
            memcpy(room, (const char *)data + done, step);
        else
            memset(room, 0, step);
        frame_writer_commit(writer, step);
    }
    return true;
}

void frame_writer_align(FrameWriter *writer, uint64_t file_size) {
    if (file_size >= FRAME_SIZE) end_frame(writer);
}

uint64_t frame_writer_position(const FrameWriter *writer) {
    return writer->position;
}

static void join(FrameWriter *writer) {
    if (writer->pool) g_thread_pool_free(g_steal_pointer(&writer->pool), false, true);
}

GBytes *frame_writer_finish(FrameWriter *writer, GError **error) {
    end_frame(writer);
    if (writer->batch) submit(writer);
    join(writer);
    if (!check_writes(writer, error)) return NULL;
    lseek(writer->fd, (off_t)writer->stored_end, SEEK_SET);
    return g_bytes_new(writer->frames->data, writer->frames->len * sizeof(Frame));
}

void frame_writer_free(FrameWriter *writer) {
    join(writer);
    g_clear_pointer(&writer->batch, g_free);
    g_async_queue_unref(writer->free_batches);
    g_array_unref(writer->frames);
    g_free(writer);
}
