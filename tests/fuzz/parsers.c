// libFuzzer targets for the parsers that this project wrote. FUZZ_TARGET chooses one, and the working
// directory holds what `run` prepared.
#include "base/io.h"
#include "base/limits.h"
#include "base/log.h"
#include "build/rules.h"
#include "bundle/catalogue.h"
#include "bundle/member.h"
#include "bundle/profile.h"
#include "mount/wire.h"
#include "source/file.h"
#include "source/framed.h"
#include "tree/tree.h"

#include <string.h>

#define READ_SIZE (64 * KIB)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char *write_input(GBytes *input) {
    g_assert_true(g_file_set_contents_full("input", g_bytes_get_data(input, NULL),
                                           (gssize)g_bytes_get_size(input), G_FILE_SET_CONTENTS_NONE, 0644,
                                           NULL));
    return g_canonicalize_filename("input", NULL);
}

static bool read_ends(void *context, uint32_t entry, const char *path G_GNUC_UNUSED,
                      GError **error G_GNUC_UNUSED) {
    const Bundle *bundle = context;
    const IndexEntry *file = &bundle->index.entries[entry];
    size_t length = S_ISREG(file->mode) ? MIN(file->size, READ_SIZE) : 0;
    g_autofree char *buffer = g_malloc(length);
    if (length && member_read(bundle, entry, buffer, length, 0, PACE_WAIT, NULL))
        member_read(bundle, entry, buffer, length, file->size - length, PACE_WAIT, NULL);
    return true;
}

// Any index, with its gzip checkpoints, over a sound file.
static void fuzz_index(Store *store, GBytes *input) {
    g_auto(Index) index = {0};
    if (!index_open(&index, input, false, NULL)) return;
    Codec codec = index.header->codec;
    g_autoptr(Source) file =
        file_source_open(store, codec == CODEC_GZIP ? "game.tar.gz" : "game.tar.zst", NULL);
    g_autoptr(GBytes) frames = index_frames(&index);
    g_autoptr(Source) data =
        codec == CODEC_NONE ? source_ref(file) : framed_source_new(store, file, codec, frames, NULL);
    index_walk(&index, read_ends, &(Bundle){.label = "input", .index = index, .data = data}, NULL);
}

// The trailer and seek table, and the scans of gzip and zstd.
static void fuzz_bundle(Store *store, GBytes *input) {
    g_autofree char *path = write_input(input);
    g_autoptr(Bundle) bundle = bundle_open(store, path, &(BundleOptions){.rescan = true}, NULL);
    if (bundle) index_walk(&bundle->index, read_ends, bundle, NULL);
}

static void fuzz_manifest(Store *store G_GNUC_UNUSED, GBytes *input) {
    g_autoptr(Manifest) manifest = manifest_parse(input, NULL);
    if (manifest) g_free(manifest_format(manifest));
}

static void fuzz_catalogue(Store *store G_GNUC_UNUSED, GBytes *input) {
    g_autoptr(GMappedFile) file = g_mapped_file_new("release/release.json", false, NULL);
    g_autoptr(GBytes) text = g_mapped_file_get_bytes(file);
    g_autoptr(Manifest) manifest = manifest_parse(text, NULL);
    manifest->catalogue.size = g_bytes_get_size(input);
    manifest->catalogue.sha256 = sha256_of(g_bytes_get_data(input, NULL), g_bytes_get_size(input));
    g_auto(Catalogue) catalogue = {0};
    if (catalogue_attach(manifest, input, NULL)) catalogue_decode(&catalogue, manifest, NULL, NULL);
}

static void fuzz_rules(Store *store G_GNUC_UNUSED, GBytes *input) {
    g_autofree char *path = write_input(input);
    g_autoptr(GError) error = NULL;
    g_autoptr(Rules) rules = rules_load(path, &error);
    g_assert_true(!rules != !error);
}

static void fuzz_profile(Store *store G_GNUC_UNUSED, GBytes *input) {
    g_autofree char *path = write_input(input);
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) steps = profile_load(path, &error);
    g_assert_true(!steps != !error);
}

static void fuzz_template(Store *store, GBytes *input) {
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

static void fuzz_control(Store *store G_GNUC_UNUSED, GBytes *input) {
    int pair[2];
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), ==, 0);
    io_write(pair[0], g_bytes_get_data(input, NULL), MIN(g_bytes_get_size(input), READ_SIZE));
    close(pair[0]);
    for (char **message; (message = wire_receive(pair[1])); g_strfreev(message)) g_assert_nonnull(message[0]);
    close(pair[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct {
        const char *name;
        void (*run)(Store *store, GBytes *input);
    } targets[] = {{"index", fuzz_index},         {"bundle", fuzz_bundle},  {"manifest", fuzz_manifest},
                   {"catalogue", fuzz_catalogue}, {"rules", fuzz_rules},    {"profile", fuzz_profile},
                   {"template", fuzz_template},   {"control", fuzz_control}};
    static Store *store;
    if (!store) store = store_new(&(StoreOptions){.cache_dir = "/dev/null/none"});
    log_set_threshold(LOG_CRIT);
    g_autoptr(GBytes) input = g_bytes_new_static(data, size);
    for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
        if (!g_strcmp0(g_getenv("FUZZ_TARGET"), targets[i].name)) targets[i].run(store, input);
    return 0;
}
