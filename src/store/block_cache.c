#include "store/block_cache.h"

#include "base/limits.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Hits that closely follow a fill are one reader working through the block, not a sign of reuse.
#define FILLS_BEFORE_REUSE 16
#define SPARES_KEPT 16
#define KEPT_PER_READER 4
// The largest reply that the kernel asks for, from each worker.
#define MOST_FOR_READERS (8 * MIB)
#define FILLS_REMEMBERED 4096

// Memory is mapped, not taken from malloc, so that what is counted is what the process holds.
typedef struct {
    uint64_t owner, number;
    uint8_t *data;
    size_t mapped;
    size_t unread;
    uint64_t filled_at;
    unsigned holders;
    bool ready, listed, reused;
    GList link;
} Block;

typedef struct {
    guint hash, filled_at;
} PastFill;

// Eviction takes spares, then blocks used once, then reused ones: a long scan flushes only itself.
struct BlockCache {
    GMutex lock; // guards everything here and in each Block but its data
    GCond changed;
    GHashTable *blocks;
    GQueue spares, once, reused; // blocks that nobody holds, newest first
    int64_t capacity, set_aside, mapped, held, reused_bytes;
    uint64_t hits, misses;
    guint most_once;
    PastFill past[FILLS_REMEMBERED];
    _Atomic uint64_t owners;
};

static guint block_hash(const void *key) {
    const Block *block = key;
    return (guint)((block->owner * 0x9E3779B97F4A7C15U >> 32) + block->number);
}

static gboolean block_equal(const void *a, const void *b) {
    const Block *x = a, *y = b;
    return x->owner == y->owner && x->number == y->number;
}

BlockCache *block_cache_new(uint64_t capacity) {
    BlockCache *cache = g_new0(BlockCache, 1);
    cache->blocks = g_hash_table_new(block_hash, block_equal);
    cache->capacity = (int64_t)capacity;
    cache->set_aside = (int64_t)MIN(capacity / 8, MOST_FOR_READERS);
    cache->most_once = G_MAXUINT;
    return cache;
}

// Four sizes to each power of two, so that a freed mapping usually fits the next block.
static size_t size_class(size_t size) {
    size_t step = MAX((size_t)1 << g_bit_storage(size) >> 3, (size_t)getpagesize());
    return (size + step - 1) / step * step;
}

static void unmap(BlockCache *cache, Block *block) {
    munmap(block->data, block->mapped);
    cache->mapped -= (int64_t)block->mapped;
    g_free(block);
}

static void unlist(BlockCache *cache, Block *block) {
    if (block->listed) g_hash_table_remove(cache->blocks, block);
    block->listed = false;
}

static void dequeue(BlockCache *cache, Block *block) {
    g_queue_unlink(!block->listed  ? &cache->spares
                   : block->reused ? &cache->reused
                                   : &cache->once,
                   &block->link);
    if (block->listed && block->reused) cache->reused_bytes -= (int64_t)block->mapped;
}

static Block *evict(BlockCache *cache) {
    bool reused_first = cache->reused_bytes > cache->capacity / 4 * 3 || !cache->once.length;
    GQueue *queue = cache->spares.length ? &cache->spares : reused_first ? &cache->reused : &cache->once;
    Block *block = g_queue_peek_tail(queue);
    if (!block) return NULL;
    dequeue(cache, block);
    unlist(cache, block);
    return block;
}

// Evicts until `size` more bytes fit, stopping early at a mapping of just that size.
static Block *make_room(BlockCache *cache, size_t size) {
    for (Block *victim; cache->mapped + cache->set_aside + (int64_t)size > cache->capacity;) {
        if (!(victim = evict(cache))) break;
        if (victim->mapped == size) return victim;
        unmap(cache, victim);
    }
    return NULL;
}

static Block *take(BlockCache *cache, size_t size) {
    Block *block = NULL;
    for (GList *link = cache->spares.head; link && !block; link = link->next)
        if (((Block *)link->data)->mapped == size) block = link->data;
    if (block) dequeue(cache, block);
    if (!block) block = make_room(cache, size);
    if (!block) {
        block = g_new(Block, 1);
        block->data =
            mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        if (block->data == MAP_FAILED) g_error("out of memory for a block of %zu bytes", size);
        cache->mapped += (int64_t)size;
    }
    *block = (Block){.data = block->data, .mapped = size, .holders = 1, .link.data = block};
    cache->held += (int64_t)size;
    return block;
}

static void hold(BlockCache *cache, Block *block) {
    if (block->holders++) return;
    dequeue(cache, block);
    cache->held += (int64_t)block->mapped;
    block->reused |= cache->misses - block->filled_at > FILLS_BEFORE_REUSE;
}

static void release(BlockCache *cache, Block *block) {
    if (!block || --block->holders) return;
    cache->held -= (int64_t)block->mapped;
    if (!block->unread && !block->reused) unlist(cache, block);
    g_queue_push_head_link(!block->listed  ? &cache->spares
                           : block->reused ? &cache->reused
                                           : &cache->once,
                           &block->link);
    if (block->listed && block->reused) cache->reused_bytes += (int64_t)block->mapped;
    if (cache->once.length > cache->most_once) {
        GList *oldest = g_queue_pop_tail_link(&cache->once);
        unlist(cache, oldest->data);
        g_queue_push_head_link(&cache->spares, oldest);
    }
    if (cache->spares.length > SPARES_KEPT) unmap(cache, evict(cache));
    g_cond_broadcast(&cache->changed);
}

// A block that comes back soon after it left counts as reused. Otherwise blocks that were once reused
// would keep their share for ever.
static void note_fill(BlockCache *cache, Block *block) {
    PastFill now = {block_hash(block), (guint)cache->misses},
             *past = &cache->past[now.hash % FILLS_REMEMBERED];
    uint64_t filled_since = (uint64_t)(now.filled_at - past->filled_at) * block->mapped;
    block->reused = past->filled_at && past->hash == now.hash && filled_since <= (uint64_t)cache->capacity;
    block->filled_at = cache->misses;
    *past = now;
}

// Called with the lock, which it drops while filling. With `whole`, the bytes go there and no block is kept.
static bool fill(BlockCache *cache, const BlockRequest *request, uint8_t *whole, Block **filled,
                 GError **error) {
    Block *scratch = request->scratch_size ? take(cache, size_class(request->scratch_size)) : NULL;
    Block *block = whole ? NULL : take(cache, size_class(request->size));
    cache->misses++;
    if (block) {
        block->owner = request->owner;
        block->number = request->number;
        block->unread = request->size;
        note_fill(cache, block);
        block->listed = g_hash_table_add(cache->blocks, block);
    }
    g_mutex_unlock(&cache->lock);
    bool ok =
        request->fill(request->context, block ? block->data : whole, scratch ? scratch->data : NULL, error);
    g_mutex_lock(&cache->lock);
    release(cache, scratch);
    if (block && !ok) {
        unlist(cache, block);
        release(cache, g_steal_pointer(&block));
    }
    if (block) block->ready = true;
    g_cond_broadcast(&cache->changed);
    *filled = block;
    return ok;
}

static bool acquire(BlockCache *cache, const BlockRequest *request, uint8_t *whole, Pace pace, Block **block,
                    GError **error) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    int64_t needed = (int64_t)(size_class(request->size) + size_class(request->scratch_size));
    for (Block key = {.owner = request->owner, .number = request->number};;) {
        *block = g_hash_table_lookup(cache->blocks, &key);
        if (*block && (*block)->ready) {
            cache->hits++;
            hold(cache, *block);
            return true;
        }
        bool fits = !cache->held || cache->held + cache->set_aside + needed <= cache->capacity;
        if (pace == PACE_QUICK && (*block || !fits || request->slow)) return fail_code(error, EWOULDBLOCK);
        if (!*block && fits) return fill(cache, request, whole, block, error);
        g_cond_wait(&cache->changed, &cache->lock);
    }
}

bool block_cache_read(BlockCache *cache, const BlockRequest *request, void *buffer, size_t length,
                      size_t offset, Pace pace, GError **error) {
    Block *block;
    if (!acquire(cache, request, length == request->size ? buffer : NULL, pace, &block, error)) return false;
    if (!block) return true;
    memcpy(buffer, block->data + offset, length);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    block->unread -= MIN(block->unread, length);
    release(cache, block);
    return true;
}

void block_cache_expect_one_pass(BlockCache *cache, unsigned readers) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    cache->most_once = readers * KEPT_PER_READER;
}

void block_cache_set_aside(BlockCache *cache, int64_t bytes) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    cache->set_aside += bytes;
    make_room(cache, 0);
    g_cond_broadcast(&cache->changed);
}

uint64_t block_cache_new_owner(BlockCache *cache) {
    return ++cache->owners;
}

BlockCacheStats block_cache_stats(BlockCache *cache) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    return (BlockCacheStats){(uint64_t)cache->capacity, (uint64_t)cache->mapped, cache->hits, cache->misses};
}

void block_cache_free(BlockCache *cache) {
    for (Block *block; (block = evict(cache));) unmap(cache, block);
    g_hash_table_unref(cache->blocks);
    g_free(cache);
}
