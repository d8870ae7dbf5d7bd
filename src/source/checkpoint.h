// Decoding gzip from the middle takes the 32 KiB that came before. Images and sounds refer to almost none
// of them, so a checkpoint keeps only the parts that are used, compressed. That makes many affordable.
#pragma once

#include "source/frame.h"
#include "source/gzip_stream.h"

#define CHECKPOINT_ALIGNMENT 8

// Working memory.
typedef struct {
    Inflater inflater;
    uint8_t window[GZIP_WINDOW];
    uint8_t saved[GZIP_WINDOW + KIB];
} Checkpointer;

// Leaves the window of a piece that starts a block in `saved`, and gives its size; 0 if none is needed.
bool checkpoint_make(Checkpointer *work, Source *file, const GzipPiece *piece, uint32_t *size,
                     GError **error);
// `windows` has the saved ones, where the frames say.
bool checkpoint_decode_frame(Checkpointer *work, Source *file, const Frame *frame, GBytes *windows,
                             uint8_t *data, Pace pace, GError **error);
