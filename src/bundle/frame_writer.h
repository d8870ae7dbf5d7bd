// Cuts a stream into frames, compresses them on several threads and writes them from the start of a
// file. The output does not depend on the number of threads. One thread makes all the calls.
#pragma once

#include "base/error.h"
#include "source/cipher.h"
#include "source/frame.h"

#include <stddef.h>

// One read by the kernel, so that streaming a file decodes each frame once and caches none.
#define FRAME_SIZE ((size_t)128 * 1024)

typedef struct {
    Codec codec; // CODEC_ZSTD or CODEC_STORED
    int level;
    unsigned threads;     // the caller's among them; 0 for one on each processor
    const Cipher *cipher; // seals each zstd frame; may be NULL
} FrameOptions;

typedef struct FrameWriter FrameWriter;

FrameWriter *frame_writer_new(int fd, const FrameOptions *options);
// A NULL `data` writes zeros.
bool frame_writer_write(FrameWriter *writer, const void *data, size_t length, GError **error);
// Room for the caller to fill, up to the end of the frame, and then to commit.
uint8_t *frame_writer_room(FrameWriter *writer, size_t *length, GError **error);
void frame_writer_commit(FrameWriter *writer, size_t length);
// Starts a new frame if a file of this size fills one.
void frame_writer_align(FrameWriter *writer, uint64_t file_size);
// Decoded bytes so far.
uint64_t frame_writer_position(const FrameWriter *writer);
// Waits for the writes, leaves the file's position at their end, and returns the Frames.
GBytes *frame_writer_finish(FrameWriter *writer, GError **error);
void frame_writer_free(FrameWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FrameWriter, frame_writer_free)
