#include "source/decoder.h"

#include "base/limits.h"

#include <inttypes.h>

// Windows up to zstd's default fit in the memory that is allowed beside the cap.
#define FREE_WINDOW (2 * MIB)

bool decoder_reserve_window(Decoder *decoder, BlockCache *cache, uint64_t in_use, uint64_t declared,
                            GError **error) {
    if (in_use <= MAX(decoder->set_aside, FREE_WINDOW)) return true;
    if (in_use > block_cache_stats(cache).capacity)
        return fail(error, ENOMEM,
                    "its compression's window does not fit in memory; use --cache-size %" PRIu64 "M or more",
                    (declared - 1) / MIB + 1);
    block_cache_set_aside(cache, (int64_t)(in_use - decoder->set_aside));
    decoder->cache = cache;
    decoder->set_aside = in_use;
    return true;
}

void decoder_free(Decoder *decoder) {
    if (decoder->cache) block_cache_set_aside(decoder->cache, -(int64_t)decoder->set_aside);
    g_array_unref(decoder->frames);
    decoder->free(decoder);
}
