#include "store/block_cache.h"
#include "base/limits.h"

#include <stdatomic.h>
#include <string.h>

#define BLOCK (64 * KIB)
#define CAPACITY (64 * BLOCK)
#define FOR_BLOCKS (CAPACITY - CAPACITY / 8)
#define THREADS 16

typedef struct {
    BlockCache *cache;
    atomic_uint fills, seeds;
    gulong fill_microseconds;
    bool failing;
} Fixture;

typedef struct {
    Fixture *fixture;
    const BlockRequest *request;
} Fill;

static void set_up(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    fixture->cache = block_cache_new(CAPACITY);
}

static void tear_down(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    block_cache_free(fixture->cache);
}

static bool fill(void *context, uint8_t *data, uint8_t *scratch, GError **error) {
    const Fill *job = context;
    job->fixture->fills++;
    g_assert_cmpuint(block_cache_stats(job->fixture->cache).used, <=, FOR_BLOCKS);
    if (scratch) memset(scratch, 0xff, job->request->scratch_size);
    memset(data, (uint8_t)job->request->number, job->request->size);
    if (job->fixture->fill_microseconds) g_usleep(job->fixture->fill_microseconds);
    return !job->fixture->failing || fail_code(error, EIO);
}

// Reads and checks the block's last byte. Returns 0 or an errno.
static int try_read(Fixture *fixture, BlockRequest request, Pace pace) {
    g_autoptr(GError) error = NULL;
    uint8_t byte;
    request.fill = fill;
    request.context = &(Fill){fixture, &request};
    if (!block_cache_read(fixture->cache, &request, &byte, 1, request.size - 1, pace, &error))
        return error_code(error);
    g_assert_cmpuint(byte, ==, (uint8_t)request.number);
    return 0;
}

// Returns how many of the blocks had to be filled.
static unsigned read_range(Fixture *fixture, uint64_t first, uint64_t count) {
    unsigned before = fixture->fills;
    for (uint64_t number = first; number < first + count; number++)
        g_assert_cmpint(try_read(fixture, (BlockRequest){1, number, BLOCK}, PACE_WAIT), ==, 0);
    return fixture->fills - before;
}

static void run_threads(GThreadFunc body, Fixture *fixture) {
    GThread *threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = g_thread_new("reader", body, fixture);
    for (int i = 0; i < THREADS; i++) g_thread_join(threads[i]);
}

static void *read_at_random(void *context) {
    Fixture *fixture = context;
    g_autoptr(GRand) dice = g_rand_new_with_seed(fixture->seeds++);
    for (int i = 0; i < 500; i++) {
        uint64_t number = (uint64_t)g_rand_int_range(dice, 1, 200);
        BlockRequest request = {1, number, number * 5000, number % 3 * BLOCK};
        g_assert_cmpint(try_read(fixture, request, PACE_WAIT), ==, 0);
    }
    return NULL;
}

static void test_cap(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    fixture->fill_microseconds = 20;
    run_threads(read_at_random, fixture);
    BlockCacheStats stats = block_cache_stats(fixture->cache);
    g_assert_cmpuint(stats.misses, ==, fixture->fills);
    g_assert_cmpuint(stats.hits + stats.misses, ==, (uint64_t)THREADS * 500);
}

static void *read_first_blocks(void *fixture) {
    read_range(fixture, 0, 8);
    return NULL;
}

static void test_single_fill(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    fixture->fill_microseconds = 5000;
    run_threads(read_first_blocks, fixture);
    g_assert_cmpuint(fixture->fills, ==, 8);
}

static void test_scan_resistance(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    read_range(fixture, 0, 16);
    read_range(fixture, 100, 32);
    g_assert_cmpuint(read_range(fixture, 0, 16), ==, 0);
    g_assert_cmpuint(read_range(fixture, 1000, 1000), ==, 1000);
    g_assert_cmpuint(read_range(fixture, 0, 16), ==, 0);
}

static void test_new_working_set(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    for (int pass = 0; pass < 3; pass++) read_range(fixture, 0, FOR_BLOCKS / BLOCK);
    for (int pass = 0; pass < 3; pass++) read_range(fixture, 100, 40);
    g_assert_cmpuint(read_range(fixture, 100, 40), ==, 0);
}

static void test_failure(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    fixture->failing = true;
    for (int i = 0; i < 200; i++)
        g_assert_cmpint(try_read(fixture, (BlockRequest){1, 7, BLOCK, BLOCK}, PACE_WAIT), ==, EIO);
    fixture->failing = false;
    g_assert_cmpuint(read_range(fixture, 7, 1), ==, 1);
}

static void test_quick(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    BlockRequest slow = {1, 7, BLOCK, .slow = true};
    g_assert_cmpint(try_read(fixture, slow, PACE_QUICK), ==, EWOULDBLOCK);
    g_assert_cmpint(try_read(fixture, slow, PACE_WAIT), ==, 0);
    g_assert_cmpint(try_read(fixture, slow, PACE_QUICK), ==, 0);
    slow.owner = 2;
    g_assert_cmpint(try_read(fixture, slow, PACE_QUICK), ==, EWOULDBLOCK);
}

static void test_set_aside(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    read_range(fixture, 0, 64);
    block_cache_set_aside(fixture->cache, FOR_BLOCKS / 2);
    g_assert_cmpuint(block_cache_stats(fixture->cache).used, ==, FOR_BLOCKS / 2);
    read_range(fixture, 100, 64);
    g_assert_cmpuint(block_cache_stats(fixture->cache).used, ==, FOR_BLOCKS / 2);
    block_cache_set_aside(fixture->cache, -(int64_t)FOR_BLOCKS / 2);
    read_range(fixture, 200, 64);
    g_assert_cmpuint(block_cache_stats(fixture->cache).used, ==, FOR_BLOCKS);
}

static void test_one_pass(Fixture *fixture, const void *data G_GNUC_UNUSED) {
    block_cache_expect_one_pass(fixture->cache, 1);
    read_range(fixture, 0, 200);
    g_assert_cmpuint(read_range(fixture, 199, 1), ==, 0);
    g_assert_cmpuint(block_cache_stats(fixture->cache).used, <=, 8 * BLOCK);
}

#define ADD(name, test) g_test_add("/block-cache/" name, Fixture, NULL, set_up, test, tear_down)

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    ADD("many-readers-stay-within-the-cap", test_cap);
    ADD("a-block-is-filled-once-however-many-wait", test_single_fill);
    ADD("a-long-scan-keeps-reused-blocks", test_scan_resistance);
    ADD("a-new-working-set-displaces-the-old", test_new_working_set);
    ADD("a-failed-fill-is-not-kept", test_failure);
    ADD("a-quick-read-never-waits-for-a-slow-fill", test_quick);
    ADD("memory-set-aside-lowers-the-cap", test_set_aside);
    ADD("one-pass-keeps-only-the-last-blocks", test_one_pass);
    return g_test_run();
}
