// The targets whose input is text, or a message.
#include "base/io.h"
#include "build/rules.h"
#include "bundle/manifest.h"
#include "bundle/profile.h"
#include "bundle/versions.h"
#include "mount/wire.h"
#include "net/url.h"
#include "targets.h"
#include "tree/tree.h"

void fuzz_manifest(Store *store G_GNUC_UNUSED, GBytes *input) {
    g_autoptr(Manifest) manifest = manifest_parse(input, NULL);
    if (manifest) g_free(manifest_format(manifest));
}

void fuzz_rules(Store *store G_GNUC_UNUSED, GBytes *input) {
    g_autofree char *path = write_input(input);
    g_autoptr(GError) error = NULL;
    g_autoptr(Rules) rules = rules_load(path, &error);
    g_assert_true(!rules != !error);
}

void fuzz_profile(Store *store G_GNUC_UNUSED, GBytes *input) {
    g_autofree char *path = write_input(input);
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) steps = profile_load(path, &error);
    g_assert_true(!steps != !error);
}

void fuzz_template(Store *store, GBytes *input) {
    g_autofree char *name =
        g_strndup(g_bytes_get_data(input, NULL), MIN(g_bytes_get_size(input), LIMIT_PATH));
    g_autoptr(GPtrArray) stack = layer_stack_new();
    g_assert_true(layer_stack_open(stack, store, &(LayerSpec){"game", ""}, &(BundleOptions){0}, NULL));
    g_autoptr(Tree) tree = tree_new(
        store, stack, &(TreeOptions){.ignore_case = true, .template_dirs = (char *[]){"", NULL}}, NULL);
    TreeEntry entry;
    char buffer[100];
    if (name && tree_resolve(tree, name, true, &entry, NULL) && S_ISREG(entry.status.st_mode))
        g_assert_cmpint(tree_read(tree, entry.node, buffer, sizeof buffer, 0, PACE_WAIT, NULL), ==,
                        MIN(entry.status.st_size, (off_t)sizeof buffer));
}

void fuzz_control(Store *store G_GNUC_UNUSED, GBytes *input) {
    int pair[2];
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), ==, 0);
    io_write(pair[0], g_bytes_get_data(input, NULL), MIN(g_bytes_get_size(input), READ_SIZE));
    close(pair[0]);
    for (char **message; (message = wire_receive(pair[1])); g_strfreev(message)) g_assert_nonnull(message[0]);
    close(pair[1]);
}

void fuzz_url(Store *store G_GNUC_UNUSED, GBytes *input) {
    g_autofree char *text = g_strndup(g_bytes_get_data(input, NULL), g_bytes_get_size(input)), *pin = NULL;
    g_autofree char *url = text && url_detect(text) ? url_parse(text, &pin, NULL) : NULL;
    if (!url) return;
    // Credentials go to one origin, so a release's files must have that of its manifest.
    g_autofree char *beside = url_beside(url, "bundles/a.tar"), *origin = url_origin(url),
                    *other = url_origin(beside);
    g_assert_cmpstr(origin, ==, other);
    g_free(url_public(beside));
}

void fuzz_versions(Store *store, GBytes *input) {
    g_autofree char *path = disk_cache_path(store->disk, "versions", versions_name("url").text);
    g_free(write_file(path, input));
    g_autoptr(GArray) versions = versions_load(store->disk, "url");
    if (versions->len)
        versions_add(store->disk, "url", &g_array_index(versions, UrlVersion, versions->len - 1), NULL);
}

void fuzz_key(Store *store G_GNUC_UNUSED, GBytes *input) {
    g_autofree char *path = write_input(input);
    KeyRing ring = {0};
    if (key_ring_load(&ring, (char *[]){path, NULL}, NULL)) g_free(key_id(ring.keys));
}
