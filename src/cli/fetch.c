#include "base/text.h"
#include "bundle/remote.h"
#include "cli/output.h"
#include "cli/sources.h"
#include "net/url.h"

typedef struct {
    bool all;
} Settings;

static const Option options[] = {
    {"all", 0, OPTION_FLAG, offsetof(Settings, all), NULL, "Also download a release's on-demand bundles"},
    {0},
};

static bool run(const Invocation *invocation, GError **error) {
    StoreOptions store_options;
    BundleOptions bundle;
    g_autoptr(GArray) specs = sources_parse(invocation, invocation->count, error);
    if (!specs || !sources_configure(invocation, &store_options, &bundle, error)) return false;
    bundle.needs_server = true;
    g_autoptr(Store) store = store_new(&store_options);
    for (guint i = 0; i < specs->len; i++) {
        const LayerSpec *spec = &g_array_index(specs, LayerSpec, i);
        g_autofree char *label = layer_spec_label(spec);
        uint64_t before = http_stats(store->http).bytes;
        if (!url_detect(spec->location))
            return fail(error, EUSAGE, "%s is not an http://, https:// or s3:// URL",
                        invocation->arguments[i]);
        if (!remote_fetch(store, spec->location, &bundle, ((Settings *)invocation->settings)->all, error))
            return false;
        g_autofree char *size = text_format_size(http_stats(store->http).bytes - before);
        g_autofree char *outcome = g_strdup_printf(": ready for use offline; %s downloaded", size);
        output_path("", label, outcome);
    }
    return true;
}

const Command fetch_command = {
    "fetch",
    "URL...",
    "Download a bundle, or a release's built-in bundles, for use offline",
    1,
    ANY_NUMBER,
    .takes_sources = true,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
