#include "source/inflater.h"

#include <inttypes.h>

void inflater_init(Inflater *inflater, Source *file, uint64_t end, Pace pace) {
    inflater->file = file;
    inflater->pace = pace;
    inflater->next = inflater->loaded = 0;
    inflater->end = end;
}

static bool refill(Inflater *inflater, GError **error) {
    if (inflater->state.avail_in) return true;
    size_t length = MIN(inflater->end - inflater->next, sizeof inflater->input);
    if (!source_read(inflater->file, inflater->input, length, inflater->next, inflater->pace, error))
        return false;
    inflater->next += length;
    inflater->loaded = length;
    inflater->state.next_in = inflater->input;
    inflater->state.avail_in = (uint32_t)length;
    return true;
}

bool inflater_seek(Inflater *inflater, uint64_t offset, size_t wanted, GError **error) {
    isal_inflate_init(&inflater->state);
    if (offset + wanted <= inflater->next && inflater->next - offset <= inflater->loaded) {
        inflater->state.avail_in = (uint32_t)(inflater->next - offset);
        inflater->state.next_in = inflater->input + inflater->loaded - inflater->state.avail_in;
        return true;
    }
    inflater->next = MIN(offset, inflater->end);
    return refill(inflater, error);
}

bool inflater_resume(Inflater *inflater, uint64_t bit, const uint8_t *window, GError **error) {
    struct inflate_state *state = &inflater->state;
    if (!inflater_seek(inflater, bit / 8, 1, error)) return false;
    if (bit % 8 && state->avail_in) {
        state->read_in = (uint64_t)*state->next_in++ >> bit % 8;
        state->read_in_length = 8 - (int)(bit % 8);
        state->avail_in--;
    }
    if (window) isal_inflate_set_dict(state, (uint8_t *)window, GZIP_WINDOW);
    return true;
}

bool inflater_read(Inflater *inflater, uint8_t *data, size_t length, uint32_t *produced, GError **error) {
    struct inflate_state *state = &inflater->state;
    state->next_out = data;
    state->avail_out = (uint32_t)length;
    while (state->avail_out && !inflater_has_finished(inflater)) {
        if (!refill(inflater, error)) return false;
        uint32_t room = state->avail_out, available = state->avail_in;
        int result = isal_inflate(state);
        *produced += room - state->avail_out;
        if (result < 0)
            return fail(error, EIO, "the gzip data is damaged near offset %" PRIu64,
                        inflater_bit(inflater) / 8);
        if (!available && state->avail_out == room && !inflater_has_finished(inflater))
            return fail(error, EIO, "truncated: the gzip data stops at offset %" PRIu64, inflater->end);
    }
    return true;
}

// ISA-L has no call to stop at the end of a block, but it stops there if told that the block is final.
bool inflater_stop_after_block(Inflater *inflater) {
    struct inflate_state *state = &inflater->state;
    if (state->bfinal || (state->block_state != ISAL_BLOCK_CODED && state->block_state != ISAL_BLOCK_TYPE0))
        return false;
    state->bfinal = 1;
    return true;
}
