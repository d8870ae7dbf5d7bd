// FUZZ_TARGET chooses the target.
#include "base/io.h"
#include "base/log.h"
#include "targets.h"

#include <fcntl.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

char *write_file(const char *path, GBytes *bytes) {
    g_auto(Fd) fd = disk_cache_create(path, O_WRONLY | O_TRUNC);
    g_assert_true(io_write(fd, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)));
    return g_canonicalize_filename(path, NULL);
}

static Target *find_target(const char *name) {
    static const struct {
        const char *name;
        Target *run;
    } targets[] = {{"index", fuzz_index},     {"record", fuzz_record},     {"trailer", fuzz_trailer},
                   {"gzip", fuzz_gzip},       {"archive", fuzz_archive},   {"catalogue", fuzz_catalogue},
                   {"pages", fuzz_pages},     {"manifest", fuzz_manifest}, {"rules", fuzz_rules},
                   {"profile", fuzz_profile}, {"template", fuzz_template}, {"control", fuzz_control},
                   {"url", fuzz_url},         {"versions", fuzz_versions}, {"key", fuzz_key}};
    for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
        if (!g_strcmp0(name, targets[i].name)) return targets[i].run;
    g_error("FUZZ_TARGET names no target");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Store *store;
    if (!store) store = store_new(&(StoreOptions){.cache_size = 32 * MIB, .cache_dir = "cache/bundlefs"});
    log_set_threshold(LOG_CRIT);
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING);
    g_autoptr(GBytes) input = g_bytes_new_static(data, size);
    find_target(g_getenv("FUZZ_TARGET"))(store, input);
    return 0;
}
