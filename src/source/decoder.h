// One pass through a compressed file, which notes on the way where reading could resume.
#pragma once

#include "source/frame.h"
#include "source/source.h"
#include "source/window.h"

typedef struct Decoder Decoder;

struct Decoder {
    // Gives the next run of decoded bytes, valid until the next call; an empty one at the end.
    bool (*next)(Decoder *decoder, const uint8_t **data, size_t *length, GError **error);
    void (*free)(Decoder *decoder);
    Codec codec;
    GArray *frames;    // of Frame
    bool too_coarse;   // resuming points are too far apart for `frames` to be of use
    uint64_t consumed; // bytes of the file
    Window window;
};

// Counts a window against the cache's cap until the decoder is freed.
static inline bool decoder_reserve_window(Decoder *decoder, BlockCache *cache, uint64_t in_use,
                                          uint64_t declared, GError **error) {
    return window_reserve(&decoder->window, cache, in_use, declared, error);
}

static inline void decoder_free(Decoder *decoder) {
    window_clear(&decoder->window);
    g_array_unref(decoder->frames);
    decoder->free(decoder);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decoder, decoder_free)
