#include "cli/status.h"

#include "cli/command.h"
#include "cli/metrics.h"
#include "cli/output.h"
#include "mount/client.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    bool json, prometheus;
} Settings;

static const Option options[] = {
    {"json", 0, OPTION_FLAG, offsetof(Settings, json), NULL, "Print JSON"},
    {"prometheus", 0, OPTION_FLAG, offsetof(Settings, prometheus), NULL,
     "Print metrics; of every mount, unless one is named"},
    {0},
};

static void parse_report(void *report, char **fields) {
    *(json_t **)report = json_loads(fields[0], 0, NULL);
}

json_t *status_fetch(const MountRecord *record, GError **error) {
    g_autoptr(json_t) report = NULL;
    return client_call(record, (const char *[]){"status", NULL}, parse_report, &report, error)
               ? g_steal_pointer(&report)
               : NULL;
}

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static long long number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static char *size_at(const json_t *object, const char *key) {
    return text_format_size((uint64_t)number_at(object, key));
}

void status_print_layers(const json_t *report, const char *indent) {
    size_t i;
    const json_t *layer;
    json_array_foreach(json_object_get(report, "layers"), i, layer) {
        const char *prefix = text_at(layer, "prefix"), *problem = text_at(layer, "error");
        g_autofree char *line = g_strdup_printf(
            "%s%s%s (%s%s)%s%s", prefix, *prefix ? "=" : "", text_at(layer, "source"), text_at(layer, "kind"),
            json_is_true(json_object_get(layer, "offline")) ? ", offline" : "",
            problem ? ", not replaced: " : "", problem ? problem : "");
        output_path(indent, line, "");
    }
}

static void print_report(const json_t *report) {
    const json_t *cache = json_object_get(report, "cache");
    g_autofree char *used = size_at(cache, "used"), *capacity = size_at(cache, "capacity");
    g_autofree char *read = size_at(report, "bytes_read"), *served = size_at(report, "bytes_served");
    g_autofree char *warmed = size_at(report, "bytes_warmed"), *written = size_at(report, "bytes_written");
    output_path("", text_at(report, "mountpoint"),
                json_is_true(json_object_get(report, "writable")) ? "" : " (read-only)");
    printf("Daemon:   pid %lld, up %lld s, %lld requests, %lld I/O errors\n", number_at(report, "pid"),
           number_at(report, "uptime_seconds"), number_at(report, "requests"),
           number_at(report, "io_errors"));
    printf("Cache:    %s of %s, hit rate %.0f%%\n", used, capacity,
           json_number_value(json_object_get(cache, "hit_rate")) * 100);
    printf("Bytes:    %s read from bundles, %s served, %s warmed, %s written\n", read, served, warmed,
           written);
    g_autofree char *downloaded = size_at(report, "bytes_downloaded");
    if (number_at(report, "http_requests"))
        printf("Network:  %s downloaded in %lld requests%s\n", downloaded, number_at(report, "http_requests"),
               json_is_true(json_object_get(report, "offline")) ? "; offline, a server does not answer" : "");
    if (number_at(report, "unwatched_directories"))
        printf("Watching: %lld directories cannot be watched, and are checked on each use\n",
               number_at(report, "unwatched_directories"));
    if (!json_is_true(json_object_get(report, "helper_running")))
        puts("Helper:   not running, so there are no inotify events and no warming; mount again to restore "
             "them");
    puts("Layers, lowest first:");
    status_print_layers(report, "  ");
}

static void list_mounts(bool json) {
    g_autoptr(GPtrArray) records = table_list();
    bool first = true;
    for (guint i = 0; i < records->len; i++) {
        const MountRecord *record = records->pdata[i];
        bool dead = table_is_dead(record);
        g_autofree char *line = g_strdup_printf("%s on %s", record->source, record->mountpoint);
        if (json)
            output_json_element(json_pack("{so so sb}", "mountpoint", text_to_json(record->mountpoint),
                                          "source", text_to_json(record->source), "alive", !dead),
                                &first);
        else
            output_path("", line, dead ? " (the daemon has died)" : "");
    }
    if (json) output_json_end(first);
}

static bool print_metrics(const char *path, GError **error) {
    g_autoptr(MountRecord) named = path ? client_find(path, NULL, error) : NULL;
    if (path && !named) return false;
    g_autoptr(GPtrArray) records = table_list();
    g_autoptr(json_t) reports = json_array();
    for (guint i = 0; i < records->len; i++) {
        const MountRecord *record = records->pdata[i];
        if (named && strcmp(record->mountpoint, named->mountpoint) != 0) continue;
        json_t *report = status_fetch(record, NULL);
        if (!report) report = json_object();
        json_object_set_new(report, "mountpoint", text_to_json(record->mountpoint));
        json_array_append_new(reports, report);
    }
    metrics_print(reports);
    return true;
}

static bool run(const Invocation *invocation, GError **error) {
    const Settings *settings = invocation->settings;
    if (settings->json && settings->prometheus) return fail(error, EUSAGE, "choose --json or --prometheus");
    if (settings->prometheus)
        return print_metrics(invocation->count ? invocation->arguments[0] : NULL, error);
    if (!invocation->count) {
        list_mounts(settings->json);
        return true;
    }
    g_autoptr(MountRecord) record = client_find(invocation->arguments[0], NULL, error);
    g_autoptr(json_t) report = record ? status_fetch(record, error) : NULL;
    if (report && settings->json)
        output_json(json_incref(report));
    else if (report)
        print_report(report);
    return report;
}

const Command status_command = {
    "status",
    "[MOUNTPOINT]",
    "Show a mount's layers and cache use, or list the mounts",
    0,
    1,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
