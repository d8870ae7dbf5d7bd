#include "base/limits.h"
#include "base/path.h"
#include "bundle/index_builder.h"

#include <string.h>

#define DATA_SIZE 4096

static GBytes *sample(void) {
    g_autoptr(IndexBuilder) builder = index_builder_new((struct timespec){0}, true);
    g_autoptr(GArray) extents = g_array_new(false, false, sizeof(Extent));
    g_array_append_vals(extents, ((Extent[]){{0, 10, 100}, {5000, 20, 110}}), 2);
    const Member members[] = {
        {"b/deep/file", S_IFREG | 0644, .size = 100},
        {"b/sparse", S_IFREG | 0644, .size = 9000, .extents = extents},
        {"a", S_IFLNK | 0777, .target = "b/deep"},
        {"c", S_IFREG | 0644, .link = "b/deep/file"},
        {"b/pipe", S_IFIFO | 0644},
        {"empty", S_IFDIR | 0755},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++)
        g_assert_true(index_builder_add(builder, &members[i], NULL));
    const Frame table[] = {{0, 0, .size = 96, .stored_size = 50}, {96, 50, .size = 4000, .stored_size = 50}};
    g_autoptr(GBytes) frames = g_bytes_new(table, sizeof table);
    return index_builder_finish(builder, (IndexHeader){.codec = CODEC_ZSTD, .data_size = DATA_SIZE}, frames);
}

static bool list_path(void *paths, uint32_t entry G_GNUC_UNUSED, const char *path,
                      GError **error G_GNUC_UNUSED) {
    g_string_append_printf(paths, "%s ", path);
    return true;
}

static void test_walk(void) {
    g_autoptr(GBytes) bytes = sample();
    g_autoptr(GString) paths = g_string_new("");
    g_auto(Index) index = {0};
    g_assert_true(index_open(&index, bytes, false, NULL) && index_walk(&index, list_path, paths, NULL));
    g_assert_cmpstr(paths->str, ==, "a b b/deep b/deep/file b/pipe b/sparse c empty ");
}

static void assert_within(uint64_t start, uint64_t length, uint64_t total) {
    g_assert_true(start <= total && length <= total - start);
}

typedef struct {
    const Index *index;
    uint32_t visited;
} Follower;

// Follows everything that a reader would, so that the sanitizer sees any stray access.
static bool follow(void *context, uint32_t number, const char *path, GError **error G_GNUC_UNUSED) {
    Follower *follower = context;
    const Index *index = follower->index;
    const IndexEntry *entry = &index->entries[number];
    g_autofree char *clean = path_clean(path, NULL);
    g_assert_cmpstr(clean, ==, path);
    g_assert_cmpuint(++follower->visited, <, index->count);
    if (S_ISLNK(entry->mode)) g_assert_cmpuint(strlen(index->strings + entry->at), ==, entry->size);
    if (S_ISREG(entry->mode) && !entry->sparse)
        assert_within(entry->at, entry->size, index->header->data_size);
    for (uint32_t i = 0; S_ISREG(entry->mode) && entry->sparse && i < entry->count; i++) {
        const Extent *extent = &index->extents[entry->at + i];
        assert_within(extent->offset, extent->length, entry->size);
        assert_within(extent->at, extent->length, index->header->data_size);
    }
    return true;
}

static void test_damage(void) {
    static const uint8_t values[] = {0, 1, 2, 8, 40, '.', '/', 0x7f, 0x80, 0xff};
    g_autoptr(GBytes) sound = sample();
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    size_t size = g_bytes_get_size(sound);
    int accepted = 0, rounds = 100000;
    for (int round = 0; round < rounds; round++) {
        uint8_t *data = g_memdup2(g_bytes_get_data(sound, NULL), size);
        for (int count = g_rand_int_range(dice, 1, 4); count--;)
            data[g_rand_int(dice) % size] = values[g_rand_int(dice) % sizeof values];
        g_autoptr(GBytes) bytes = g_bytes_new_take(data, size);
        g_auto(Index) index = {0};
        if (!index_open(&index, bytes, false, NULL)) continue;
        Follower follower = {&index};
        index_walk(&index, follow, &follower, NULL);
        g_assert_cmpuint(follower.visited, ==, index.count - 1);
        accepted++;
    }
    g_assert_true(accepted > 0 && accepted < rounds);
}

static void test_truncation(void) {
    g_autoptr(GBytes) sound = sample();
    for (size_t size = 0; size < g_bytes_get_size(sound); size++) {
        g_autoptr(GBytes) bytes = g_bytes_new(g_bytes_get_data(sound, NULL), size);
        g_assert_false(index_open(&(Index){0}, bytes, true, NULL));
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/index/lists-members-sorted-and-parents-first", test_walk);
    g_test_add_func("/index/whatever-damage-is-accepted-is-safe-to-follow", test_damage);
    g_test_add_func("/index/a-truncated-one-is-refused-even-if-trusted", test_truncation);
    return g_test_run();
}
