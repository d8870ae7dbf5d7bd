#include "cli/metrics.h"

#include <glib.h>
#include <stdio.h>

static double is_up(const json_t *pid) {
    return pid != NULL;
}

static double number(const json_t *value) {
    return json_is_boolean(value) ? json_is_true(value) : json_number_value(value);
}

static double length(const json_t *array) {
    return (double)json_array_size(array);
}

static double with_errors(const json_t *layers) {
    size_t i, count = 0;
    const json_t *layer;
    json_array_foreach(layers, i, layer) count += json_object_get(layer, "error") != NULL;
    return (double)count;
}

// A name that ends in _total is a counter's.
static const struct {
    const char *name, *help, *object, *key;
    double (*value)(const json_t *field);
} metrics[] = {
    {"up", "Whether the daemon answers", NULL, "pid", is_up},
    {"uptime_seconds", "Time since the mount started", NULL, "uptime_seconds", number},
    {"helper_running", "Whether inotify events and warming work", NULL, "helper_running", number},
    {"layers", "Layers, the loose directory included", NULL, "layers", length},
    {"layers_outdated", "Layers whose replacement was refused", NULL, "layers", with_errors},
    {"unwatched_directories", "Directories that are checked on each use", NULL, "unwatched_directories",
     number},
    {"cache_capacity_bytes", "The cap on memory for data", "cache", "capacity", number},
    {"cache_used_bytes", "Memory in the block cache", "cache", "used", number},
    {"cache_hits_total", "Reads of a frame that was decoded already", "cache", "hits", number},
    {"cache_misses_total", "Frames decoded", "cache", "misses", number},
    {"requests_total", "FUSE requests", NULL, "requests", number},
    {"io_errors_total", "Requests that failed with EIO", NULL, "io_errors", number},
    {"events_total", "Changes announced", NULL, "events", number},
    {"read_bytes_total", "Bytes read from bundle files", NULL, "bytes_read", number},
    {"downloaded_bytes_total", "Bytes downloaded", NULL, "bytes_downloaded", number},
    {"served_bytes_total", "Bytes sent in answer to reads", NULL, "bytes_served", number},
    {"warmed_bytes_total", "Bytes sent ahead of reads", NULL, "bytes_warmed", number},
    {"written_bytes_total", "Bytes written through the mount", NULL, "bytes_written", number},
};

static char *label_of(const json_t *report) {
    GString *label = g_string_new(json_string_value(json_object_get(report, "mountpoint")));
    g_string_replace(label, "\\", "\\\\", 0);
    g_string_replace(label, "\"", "\\\"", 0);
    g_string_replace(label, "\n", "\\n", 0);
    return g_string_free(label, FALSE);
}

void metrics_print(const json_t *reports) {
    for (size_t m = 0; m < G_N_ELEMENTS(metrics); m++) {
        const char *name = metrics[m].name;
        printf("# HELP bundlefs_%s %s.\n# TYPE bundlefs_%s %s\n", name, metrics[m].help, name,
               g_str_has_suffix(name, "_total") ? "counter" : "gauge");
        size_t i;
        const json_t *report;
        json_array_foreach(reports, i, report) {
            const json_t *field = json_object_get(
                metrics[m].object ? json_object_get(report, metrics[m].object) : report, metrics[m].key);
            g_autofree char *label = label_of(report);
            if (field || metrics[m].value == is_up)
                printf("bundlefs_%s{mountpoint=\"%s\"} %.0f\n", name, label, metrics[m].value(field));
        }
    }
}
