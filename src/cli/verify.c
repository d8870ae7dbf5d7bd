#include "bundle/verify.h"
#include "base/limits.h"
#include "cli/output.h"
#include "cli/sources.h"
#include "tree/walk.h"

static bool read_if_on_disk(void *tree, const char *path, const TreeEntry *entry, GError **error) {
    if (!S_ISREG(entry->status.st_mode)) return true;
    g_autofree char *buffer = g_malloc(MIB);
    ssize_t got;
    for (uint64_t offset = 0;
         (got = tree_read(tree, entry->node, buffer, MIB, offset, PACE_WAIT, error)) > 0;)
        offset += (uint64_t)got;
    return got == 0 || fail_within(error, "%s: ", path);
}

static bool verify_directory(const Sources *sources, Layer *layer, GError **error) {
    g_autoptr(GPtrArray) alone = layer_stack_new();
    g_ptr_array_add(alone, layer_ref(layer));
    g_autoptr(Tree) tree = tree_new_like(sources->tree, alone, error);
    return (tree && tree_walk(tree, tree_root(tree), "", read_if_on_disk, tree, error)) ||
           fail_within(error, "%s: ", layer->location);
}

static bool run(const Invocation *invocation, GError **error) {
    g_auto(Sources) sources = {0};
    if (!sources_open(&sources, invocation, invocation->count, true, error)) return false;
    block_cache_expect_one_pass(sources.store->blocks, g_get_num_processors());
    for (guint i = 0; i < sources.stack->len; i++) {
        Layer *layer = sources.stack->pdata[i];
        const Bundle *bundle = layer->bundle;
        if (!(bundle ? verify_bundle(bundle, invocation->progress, error)
                     : verify_directory(&sources, layer, error)))
            return false;
        bool checked = bundle && bundle->index.header->codec != CODEC_NONE;
        output_path("", layer->location,
                    checked ? ": OK" : ": OK (readable; it has no checksums of its data)");
    }
    return true;
}

const Command verify_command = {
    "verify",   "SOURCE...", "Read everything and check every checksum", 1, ANY_NUMBER, .takes_sources = true,
    .run = run,
};
