#include "bundle/names.h"
#include "base/limits.h"
#include "base/path.h"
#include "base/text.h"

static void assert_taken(char *found, const char *wanted) {
    g_assert_cmpstr(found, ==, wanted);
    g_free(found);
}

static void test_clean(void) {
    static const char *const cases[][2] = {
        {"", ""},     {"/./", ""},      {"//a/./b//", "a/b"}, {".../..a", ".../..a"},
        {"..", NULL}, {"a/../b", NULL}, {"a/..", NULL}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) assert_taken(path_clean(cases[i][0], NULL), cases[i][1]);
    g_autofree char *name = g_strnfill(LIMIT_NAME + 1, 'n');
    assert_taken(path_clean(name, NULL), NULL);
    assert_taken(path_clean(name + 1, NULL), name + 1);
}

static void test_join_and_within(void) {
    assert_taken(path_join("", "a"), "a");
    assert_taken(path_join("a", ""), "a");
    assert_taken(path_join("a", "b"), "a/b");
    g_assert_true(path_is_within("a", "") && path_is_within("a", "a") && path_is_within("a/b", "a") &&
                  path_is_within("/a", "/"));
    g_assert_false(path_is_within("ab", "a") || path_is_within("a", "a/b") || path_is_within("", "a"));
}

static void test_resolve(void) {
    assert_taken(path_resolve("/proc/self/root/no-such-folder//a/"), "/no-such-folder/a");
}

static void test_sizes(void) {
    static const struct {
        const char *text;
        uint64_t size;
    } sound[] = {{"512", 512},      {"512B", 512},           {"64k", 64 * KIB}, {"64KB", 64 * KIB},
                 {"3mib", 3 * MIB}, {"1.5 GiB", 1536 * MIB}, {"2T", 2048 * GIB}};
    static const char *const wrong[] = {"",      "M",   ".",  "-1",  "1e3", "0x10",
                                        "1.2.3", "1Mi", "1X", "1MM", "inf", "9999999999T"};
    uint64_t size;
    for (size_t i = 0; i < G_N_ELEMENTS(sound); i++) {
        g_assert_true(text_parse_size(sound[i].text, &size, NULL));
        g_assert_cmpuint(size, ==, sound[i].size);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++) g_assert_false(text_parse_size(wrong[i], &size, NULL));
    assert_taken(text_format_size(1536 * KIB), "1.5 MiB");
}

static void test_printable(void) {
    assert_taken(text_printable("a\n\x7f\xc2\x9b\xc2\xa9\xc2"), "a\\x0a\\x7f\\xc2\\x9b\xc2\xa9\xc2");
}

static void test_stored_names(void) {
    static const struct {
        NameOptions options;
        const char *stored, *path;
    } cases[] = {
        {{0}, "./a\\b", "a\\b"},
        {{.backslash_paths = true}, "\\a\\\\b", "a/b"},
        {{.strip_components = 1}, "./a/b", "a/b"},
        {{.strip_components = 2}, "/a//b/c", "c"},
        {{.strip_components = 2}, "a/b/", NULL},
        {{"SHIFT_JIS", true}, "\x95\\\\~", "表/~"},
        {{"GBK", true}, "\x81\\", "乗"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        char *path;
        g_assert_true(names_to_path(&cases[i].options, cases[i].stored, false, &path, NULL));
        assert_taken(path, cases[i].path);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/path/cleaning-refuses-dot-dot-and-long-names", test_clean);
    g_test_add_func("/path/components-are-whole", test_join_and_within);
    g_test_add_func("/path/a-missing-tail-is-kept", test_resolve);
    g_test_add_func("/text/sizes", test_sizes);
    g_test_add_func("/text/controls-are-escaped", test_printable);
    g_test_add_func("/names/become-paths", test_stored_names);
    return g_test_run();
}
