// Decoded blocks and working buffers, under one cap in bytes. All calls are thread-safe.
//
// A block is filled once however many threads want it, with no lock held, and is never evicted while
// it is read. A fill must not read from the cache itself: waiting for room could then deadlock.
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct BlockCache BlockCache;

typedef struct {
    uint64_t owner; // from block_cache_new_owner
    uint64_t number;
    size_t size;
    size_t scratch_size; // working memory for `fill`, counted against the cap
    bool (*fill)(void *context, uint8_t *data, uint8_t *scratch, GError **error);
    void *context;
    bool slow; // too slow to fill at PACE_QUICK
} BlockRequest;

typedef struct {
    uint64_t capacity, used, hits, misses;
} BlockCacheStats;

// An eighth of a small capacity is left for the buffers that blocks are copied into.
BlockCache *block_cache_new(uint64_t capacity);
void block_cache_free(BlockCache *cache);
uint64_t block_cache_new_owner(BlockCache *cache);
BlockCacheStats block_cache_stats(BlockCache *cache);

// Copies part of a block into `buffer`, filling the block if need be. The caller is taken to pass the
// bytes on to the kernel's cache, so a block that has been read in full is not kept a second time.
bool block_cache_read(BlockCache *cache, const BlockRequest *request, void *buffer, size_t length,
                      size_t offset, Pace pace, GError **error);

// Says that from now on this many threads each read forwards, once. Their blocks' memory is then used again
// at once, which costs less than new memory up to the cap.
void block_cache_expect_one_pass(BlockCache *cache, unsigned readers);

// Lowers the cap for blocks by memory that is held elsewhere, such as a decoder's window. A negative
// amount gives it back.
void block_cache_set_aside(BlockCache *cache, int64_t bytes);
