#include "cli/sources.h"

#include "base/limits.h"

#define AT(field) offsetof(SourceSettings, field)

const Option source_options[] = {
    {"strip-components", 0, OPTION_NUMBER, AT(strip_components), "N",
     "Drop the first N parts of each path, as tar does"},
    {"ignore-case", 0, OPTION_FLAG, AT(ignore_case), NULL,
     "Match names in any case and Unicode normalisation"},
    {"name-encoding", 0, OPTION_TEXT, AT(name_encoding), "CHARSET",
     "Convert archives' names from CHARSET to UTF-8"},
    {"backslash-paths", 0, OPTION_FLAG, AT(backslash_paths), NULL,
     "Read backslashes in archives' names as slashes"},
    {"locale", 0, OPTION_TEXT, AT(locales), "LIST",
     "A release's locales to show, best first, such as zh-CN,en"},
    {"key-file", 0, OPTION_LIST, AT(key_files), "FILE",
     "An encrypted release's key; $" KEY_FILE_VARIABLE " by default"},
    {"cache-size", 0, OPTION_SIZE, AT(cache_size), "SIZE", "Cap on memory for data; 256M by default"},
    {"cache-dir", 0, OPTION_TEXT, AT(cache_dir), "DIR",
     "Indexes and downloads; $XDG_CACHE_HOME/bundlefs by default"},
    {"disk-quota", 0, OPTION_SIZE, AT(disk_quota), "SIZE", "Cap on that directory; 20G by default"},
    {"token-file", 0, OPTION_TEXT, AT(token_file), "FILE",
     "A bearer token for URLs; $BUNDLEFS_TOKEN by default"},
    {"ca-file", 0, OPTION_TEXT, AT(ca_file), "FILE", "Certificates of the authorities to trust for https"},
    {"network-timeout", 0, OPTION_NUMBER, AT(network_timeout), "SECONDS",
     "Give up on a silent server; 15 by default"},
    {0},
};

bool sources_configure(const Invocation *invocation, StoreOptions *store, BundleOptions *bundle,
                       GError **error) {
    const SourceSettings *settings = &invocation->sources;
    g_autoptr(GError) cause = NULL;
    if (settings->cache_size && settings->cache_size < LIMIT_CACHE_MIN)
        return fail(error, EUSAGE, "--cache-size must be at least 1M");
    if (settings->name_encoding && !names_check_encoding(settings->name_encoding, &cause))
        return fail(error, EUSAGE, "--name-encoding: %s", cause->message);
    *store = (StoreOptions){settings->cache_size,
                            settings->cache_dir,
                            invocation->progress,
                            settings->disk_quota,
                            {settings->token_file, settings->ca_file, settings->network_timeout}};
    *bundle = (BundleOptions){
        .names = {settings->name_encoding, settings->backslash_paths, settings->strip_components},
        .locales = settings->locales};
    return key_ring_load(&bundle->keys, settings->key_files, error);
}

GArray *sources_parse(const Invocation *invocation, int count, GError **error) {
    g_autoptr(GArray) specs = g_array_new(false, true, sizeof(LayerSpec));
    g_array_set_clear_func(specs, (GDestroyNotify)layer_spec_clear);
    g_array_set_size(specs, (guint)count);
    for (int i = 0; i < count; i++)
        if (!layer_spec_parse(&g_array_index(specs, LayerSpec, i), invocation->arguments[i], error))
            return NULL;
    return g_steal_pointer(&specs);
}

bool sources_open(Sources *sources, const Invocation *invocation, int count, bool rescan, GError **error) {
    StoreOptions store;
    BundleOptions bundle;
    g_autoptr(GArray) specs = sources_parse(invocation, count, error);
    if (!specs || !sources_configure(invocation, &store, &bundle, error)) return false;
    bundle.rescan = rescan;
    sources->store = store_new(&store);
    sources->stack = layer_stack_new();
    for (guint i = 0; i < specs->len; i++)
        if (!layer_stack_open(sources->stack, sources->store, &g_array_index(specs, LayerSpec, i), &bundle,
                              error))
            return false;
    sources->tree = tree_new(sources->store, sources->stack,
                             &(TreeOptions){.ignore_case = invocation->sources.ignore_case}, error);
    return sources->tree;
}

void sources_clear(Sources *sources) {
    g_clear_pointer(&sources->tree, tree_free);
    g_clear_pointer(&sources->stack, g_ptr_array_unref);
    g_clear_pointer(&sources->store, store_free);
}
