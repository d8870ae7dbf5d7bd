#include "base/cgroup.h"

#include <glib.h>
#include <string.h>

#define HIERARCHIES "/sys/fs/cgroup"

// A container may see only its own group, mounted as the root, so the upper part of the path may not exist.
static uint64_t lowest_limit(const char *hierarchy, char *group, const char *file) {
    uint64_t lowest = UINT64_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = 0;
        g_autofree char *path = g_build_filename(hierarchy, group, file, NULL), *text = NULL;
        if (g_file_get_contents(path, &text, NULL, NULL) && g_ascii_isdigit(*text))
            lowest = MIN(lowest, g_ascii_strtoull(text, NULL, 10));
    }
    return lowest;
}

uint64_t cgroup_memory_limit(void) {
    g_autofree char *text = NULL;
    if (!g_file_get_contents("/proc/self/cgroup", &text, NULL, NULL)) return UINT64_MAX;
    g_auto(GStrv) lines = g_strsplit(text, "\n", 0);
    uint64_t lowest = UINT64_MAX;
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3); // number, controllers, group
        if (g_strv_length(fields) != 3) continue;
        uint64_t limit = !*fields[1] ? lowest_limit(HIERARCHIES, fields[2], "memory.max")
                         : strstr(fields[1], "memory")
                             ? lowest_limit(HIERARCHIES "/memory", fields[2], "memory.limit_in_bytes")
                             : UINT64_MAX;
        lowest = MIN(lowest, limit);
    }
    return lowest;
}
