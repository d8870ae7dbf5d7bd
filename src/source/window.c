#include "source/window.h"

#include "base/limits.h"

#include <inttypes.h>
#include <malloc.h>

// Windows up to zstd's default fit in the memory that is allowed beside the cap.
#define FREE_WINDOW (2 * MIB)

bool window_reserve(Window *window, BlockCache *cache, uint64_t in_use, uint64_t declared, GError **error) {
    if (in_use <= MAX(window->set_aside, FREE_WINDOW)) return true;
    if (in_use > block_cache_stats(cache).capacity)
        return fail(error, ENOMEM,
                    "its compression's window does not fit in memory; use --cache-size %" PRIu64 "M or more",
                    (declared - 1) / MIB + 1);
    block_cache_set_aside(cache, (int64_t)(in_use - window->set_aside));
    *window = (Window){cache, in_use};
    return true;
}

void window_clear(Window *window) {
    if (window->cache) block_cache_set_aside(window->cache, -(int64_t)window->set_aside);
    *window = (Window){0};
}

int64_t window_heap_size(void) {
    struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

int64_t window_heap_step(int64_t before) {
    int64_t step = window_heap_size() - before;
    // Whole mebibytes, which leaves out the decoder's small buffers.
    return (uint64_t)ABS(step) > FREE_WINDOW ? step / (int64_t)MIB * (int64_t)MIB : 0;
}
