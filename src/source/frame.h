// A frame is a run of decoded bytes that can be produced, and checked, without the ones before it.
#pragma once

#include <assert.h>
#include <stdint.h>

typedef enum {
    CODEC_NONE,   // no frames: the file is the data
    CODEC_STORED, // not compressed, but checksummed
    CODEC_GZIP,
    CODEC_ZSTD,
} Codec;

// Stored in indexes: see docs/formats.md.
typedef struct {
    uint64_t start;     // in the decoded data
    uint64_t stored_at; // in the file
    uint64_t checksum;  // XXH3 of the decoded bytes
    uint32_t size;
    uint32_t stored_size;
    // For gzip alone, where decoding starts at a block boundary at or before the frame.
    uint32_t window_at;   // among the saved windows, in units of CHECKPOINT_ALIGNMENT
    uint32_t skip;        // decoded bytes between the boundary and the frame
    uint32_t used_bits;   // of the first stored byte, by the block before
    uint32_t window_size; // 0 if nothing before the boundary is referred to
} Frame;
static_assert(sizeof(Frame) == 48, "Frame is a stored format");
