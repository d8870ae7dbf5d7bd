#include "tree/extract.h"

#include "cli/sources.h"

typedef struct {
    char *directory;
} Settings;

static const Option options[] = {
    {"directory", 'C', OPTION_TEXT, offsetof(Settings, directory), "DIR",
     "Where to write; created if missing"},
    {0},
};

static bool run(const Invocation *invocation, GError **error) {
    const Settings *settings = invocation->settings;
    if (!settings->directory) return fail(error, EUSAGE, "name the target with -C");
    g_auto(Sources) sources = {0};
    if (!sources_open(&sources, invocation, invocation->count, false, error)) return false;
    block_cache_expect_one_pass(sources.store->blocks, g_get_num_processors());
    return tree_extract(sources.tree, settings->directory, invocation->progress, error);
}

const Command extract_command = {
    "extract",
    "SOURCE... -C DIR",
    "Write the merged tree to a directory",
    1,
    ANY_NUMBER,
    .takes_sources = true,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
