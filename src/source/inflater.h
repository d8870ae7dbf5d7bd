// A raw deflate stream, read from part of a file through ISA-L.
#pragma once

#include "base/limits.h"
#include "source/source.h"

#include <isa-l/igzip_lib.h>

// How far back a match can reach.
#define GZIP_WINDOW 32768

typedef struct {
    struct inflate_state state;
    Source *file;
    Pace pace;
    uint64_t next, end; // what is still to be read into `input`
    size_t loaded;      // bytes of `input`, which end at `next`
    uint8_t input[128 * KIB];
} Inflater;

// It reads nothing at or past `end`.
void inflater_init(Inflater *inflater, Source *file, uint64_t end, Pace pace);
// Starts afresh at a byte, with at least `wanted` bytes of input loaded if the file has them.
bool inflater_seek(Inflater *inflater, uint64_t offset, size_t wanted, GError **error);
// Starts afresh at a block. `window` is what came before it, or NULL.
bool inflater_resume(Inflater *inflater, uint64_t bit, const uint8_t *window, GError **error);
// Stops early only at the end of a final block. `produced` counts on from its value.
bool inflater_read(Inflater *inflater, uint8_t *data, size_t length, uint32_t *produced, GError **error);
// Makes the block that is under way a final one. Returns false if there is none, or it was final already.
bool inflater_stop_after_block(Inflater *inflater);

static inline bool inflater_has_finished(const Inflater *inflater) {
    return inflater->state.block_state == ISAL_BLOCK_FINISH;
}

static inline uint64_t inflater_bit(const Inflater *inflater) {
    return (inflater->next - inflater->state.avail_in) * 8 - (uint64_t)inflater->state.read_in_length;
}
