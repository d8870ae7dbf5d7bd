// Reading zstd: one pass that notes the frames, then frames in any order.
#pragma once

#include "source/decoder.h"
#include "store/store.h"

// Looks past leading skippable frames, which lz4 files can have too.
bool zstd_detect(Source *file);
// The decoder's window counts against the store's cap; a file that needs more is refused.
Decoder *zstd_decoder_new(Store *store, Source *file);
// The largest frame that this store can read in place.
uint64_t zstd_frame_limit(Store *store);

// Whether so few bytes could decode to so many. A larger claim is damage, and no reason to allocate.
static inline bool zstd_could_decode_to(uint64_t stored_size, uint64_t size) {
    const uint64_t best_ratio = 32768;
    return size / best_ratio <= stored_size;
}

// Makes one frame and returns its size. `room` must be at least ZSTD_COMPRESSBOUND(size).
size_t zstd_encode(const void *data, size_t size, void *stored, size_t room, int level, bool checksum);
// Fails unless `stored` decodes to exactly `size` bytes.
bool zstd_decode(const void *stored, size_t stored_size, void *data, size_t size, GError **error);
