#include "cli/output.h"

typedef struct {
    char *cache_dir;
    uint64_t disk_quota;
    bool all;
} Settings;

#define AT(field) offsetof(Settings, field)

static const Option options[] = {
    {"cache-dir", 0, OPTION_TEXT, AT(cache_dir), "DIR",
     "The disk cache; $XDG_CACHE_HOME/bundlefs by default"},
    {"disk-quota", 0, OPTION_SIZE, AT(disk_quota), "SIZE", "The size to trim it to; 20G by default"},
    {"all", 0, OPTION_FLAG, AT(all), NULL, "Remove everything that no mount depends on"},
    {0},
};

static bool run(const Invocation *invocation, GError **error) {
    const Settings *settings = invocation->settings;
    g_autoptr(DiskCache) cache = disk_cache_new(settings->cache_dir);
    disk_cache_set_quota(cache, settings->disk_quota);
    DiskUsage usage = {0};
    if (g_file_test(disk_cache_directory(cache), G_FILE_TEST_EXISTS) &&
        !disk_cache_trim(cache, settings->all ? 0 : disk_cache_quota(cache), &usage, error))
        return false;
    g_autofree char *freed = text_format_size(usage.freed), *kept = text_format_size(usage.kept);
    g_autofree char *pinned = text_format_size(usage.pinned);
    g_autofree char *outcome =
        g_strdup_printf(": freed %s; %s left, of which %s in use", freed, kept, pinned);
    output_path("", disk_cache_directory(cache), outcome);
    return true;
}

const Command gc_command = {
    "gc",
    "",
    "Trim the disk cache, least recently used first",
    0,
    0,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
