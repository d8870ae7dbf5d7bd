#include "bundle/frame_writer.h"

#include "base/hash.h"
#include "base/io.h"
#include "source/zstd.h"

#include <fcntl.h>
#include <string.h>
#include <zstd.h>

#define BATCH_FRAMES 2
#define BATCHES_PER_THREAD 4
#define MOST_THREADS 32
// Writing back starts after each run of this size, which leaves little for the last fsync.
#define WRITEBACK_STEP (2 * MIB)
#define MOST_STORED (ZSTD_COMPRESSBOUND(FRAME_SIZE) + CIPHER_OVERHEAD)
// Up to this level speed is the point, and data that is compressed already gets only DENSE_LEVEL. That
// still finds tar's padding and long repeats, in a quarter of the time and for 0.2% more bytes.
#define LAST_FAST_LEVEL 3
#define DENSE_LEVEL (-5)
// Prime, so that it falls in step with no record size.
#define SAMPLE_STEP 127

// What one thread encodes or writes at a time.
typedef struct {
    Frame frames[BATCH_FRAMES];
    size_t count, used, stored_size;
    bool encoded;
    uint8_t data[BATCH_FRAMES * FRAME_SIZE];
    uint8_t stored[BATCH_FRAMES * MOST_STORED];
} Batch;

// Batches go round a ring: the caller fills them, any thread encodes them, and one at a time writes them
// in order. The caller joins in whenever the ring is full, so there are no more threads than processors.
struct FrameWriter {
    int fd;
    FrameOptions options;
    GPtrArray *helpers; // of GThread
    size_t ring_size;
    Batch **ring;
    Batch *batch; // being filled
    size_t frame_used;
    uint64_t position;

    uint64_t stored_end, flushed_end; // these and `frames` belong to the thread that is writing
    GArray *frames;
    int write_errno;

    GMutex lock; // guards the rest, and each batch's `encoded`
    GCond changed;
    uint64_t filled, claimed, written; // counts of batches
    bool writing, closing;
};

// Whether two bytes are hardly more likely to be equal than in random data. Zeros are padding.
static bool is_dense(const uint8_t *data, size_t size) {
    uint32_t counts[256] = {0};
    uint64_t samples = 0, equal_pairs = 0;
    for (size_t i = 0; i < size; i += SAMPLE_STEP) counts[data[i]]++;
    for (size_t i = 1; i < G_N_ELEMENTS(counts); samples += counts[i++])
        equal_pairs += (uint64_t)counts[i] * counts[i] - counts[i];
    return samples >= G_N_ELEMENTS(counts) && 2 * equal_pairs * 255 < 3 * samples * (samples - 1);
}

static size_t compress(const FrameOptions *options, const uint8_t *data, size_t size, uint8_t *stored) {
    int level = options->level <= LAST_FAST_LEVEL && is_dense(data, size) ? DENSE_LEVEL : options->level;
    bool checksum = !options->cipher; // for other tools
    size_t length = zstd_encode(data, size, stored, ZSTD_COMPRESSBOUND(FRAME_SIZE), level, checksum);
    if (!options->cipher) return length;
    cipher_seal(options->cipher, stored, length);
    return length + CIPHER_OVERHEAD;
}

static void encode(const FrameOptions *options, Batch *batch) {
    const uint8_t *data = batch->data;
    for (Frame *frame = batch->frames; frame < batch->frames + batch->count; data += frame++->size) {
        frame->checksum = hash_bytes(data, frame->size);
        frame->stored_at = batch->stored_size;
        frame->stored_size =
            options->codec == CODEC_STORED
                ? frame->size
                : (uint32_t)compress(options, data, frame->size, batch->stored + batch->stored_size);
        batch->stored_size += frame->stored_size;
    }
}

static void write_out(FrameWriter *writer, Batch *batch) {
    const uint8_t *stored = writer->options.codec == CODEC_STORED ? batch->data : batch->stored;
    if (!io_write_at(writer->fd, stored, batch->stored_size, writer->stored_end))
        g_atomic_int_set(&writer->write_errno, errno);
    for (size_t i = 0; i < batch->count; i++) batch->frames[i].stored_at += writer->stored_end;
    g_array_append_vals(writer->frames, batch->frames, (guint)batch->count);
    writer->stored_end += batch->stored_size;
    uint64_t whole_steps = writer->stored_end / WRITEBACK_STEP * WRITEBACK_STEP;
    if (whole_steps == writer->flushed_end) return;
    sync_file_range(writer->fd, (off_t)writer->flushed_end, (off_t)(whole_steps - writer->flushed_end),
                    SYNC_FILE_RANGE_WRITE);
    writer->flushed_end = whole_steps;
}

// Called with the lock. Does one piece of work, or waits for a change.
static void take_turn(FrameWriter *writer) {
    Batch *oldest =
        writer->written < writer->claimed ? writer->ring[writer->written % writer->ring_size] : NULL;
    if (oldest && oldest->encoded && !writer->writing) {
        writer->writing = true;
        g_mutex_unlock(&writer->lock);
        write_out(writer, oldest);
        g_mutex_lock(&writer->lock);
        writer->writing = false;
        writer->written++;
        g_cond_broadcast(&writer->changed);
    } else if (writer->claimed < writer->filled) {
        Batch *batch = writer->ring[writer->claimed++ % writer->ring_size];
        g_mutex_unlock(&writer->lock);
        encode(&writer->options, batch);
        g_mutex_lock(&writer->lock);
        batch->encoded = true;
        g_cond_signal(&writer->changed);
    } else {
        g_cond_wait(&writer->changed, &writer->lock);
    }
}

static void *help(void *context) {
    FrameWriter *writer = context;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    while (!writer->closing) take_turn(writer);
    return NULL;
}

static void work_until(FrameWriter *writer, uint64_t most_unwritten) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    while (writer->filled - writer->written > most_unwritten) take_turn(writer);
}

FrameWriter *frame_writer_new(int fd, const FrameOptions *options) {
    unsigned threads = MIN(options->threads ? options->threads : g_get_num_processors(), MOST_THREADS);
    FrameWriter *writer = g_new0(FrameWriter, 1);
    writer->fd = fd;
    writer->options = *options;
    writer->ring_size = threads > 1 ? threads * BATCHES_PER_THREAD : 1;
    writer->ring = g_new0(Batch *, writer->ring_size);
    writer->frames = g_array_new(false, false, sizeof(Frame));
    writer->helpers = g_ptr_array_new();
    while (--threads) g_ptr_array_add(writer->helpers, g_thread_new("frames", help, writer));
    return writer;
}

static bool check_writes(FrameWriter *writer, GError **error) {
    errno = g_atomic_int_get(&writer->write_errno);
    return !errno || fail_errno(error, "cannot write");
}

static Batch *take_batch(FrameWriter *writer) {
    work_until(writer, writer->ring_size - 1);
    Batch **batch = &writer->ring[writer->filled % writer->ring_size];
    if (!*batch) *batch = g_new(Batch, 1);
    memset(*batch, 0, offsetof(Batch, data));
    return *batch;
}

static void submit(FrameWriter *writer) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    writer->batch = NULL;
    writer->filled++;
    g_cond_signal(&writer->changed);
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

GBytes *frame_writer_finish(FrameWriter *writer, GError **error) {
    end_frame(writer);
    if (writer->batch) submit(writer);
    work_until(writer, 0);
    if (!check_writes(writer, error)) return NULL;
    lseek(writer->fd, (off_t)writer->stored_end, SEEK_SET);
    return g_bytes_new(writer->frames->data, writer->frames->len * sizeof(Frame));
}

void frame_writer_free(FrameWriter *writer) {
    g_mutex_lock(&writer->lock);
    writer->closing = true;
    g_cond_broadcast(&writer->changed);
    g_mutex_unlock(&writer->lock);
    for (guint i = 0; i < writer->helpers->len; i++) g_thread_join(writer->helpers->pdata[i]);
    g_ptr_array_unref(writer->helpers);
    for (size_t i = 0; i < writer->ring_size; i++) g_free(writer->ring[i]);
    g_free(writer->ring);
    g_array_unref(writer->frames);
    g_free(writer);
}
