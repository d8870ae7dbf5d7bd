// A decoder's window, counted against the cap of the block cache.
#pragma once

#include "store/block_cache.h"

typedef struct {
    BlockCache *cache; // from which `set_aside` bytes were taken
    uint64_t set_aside;
} Window;

// Fails, saying which cap would do, if `in_use` is more than the whole cap. It may grow up to `declared`.
bool window_reserve(Window *window, BlockCache *cache, uint64_t in_use, uint64_t declared, GError **error);
void window_clear(Window *window);

// libarchive neither reports nor limits the memory of the decoders inside 7z, zip and rar. But they allocate
// a window in one piece, which shows as a step in the size of the heap across the call that does it.
int64_t window_heap_size(void);
// The step since `before`, or 0 if that is too small to be a window.
int64_t window_heap_step(int64_t before);
