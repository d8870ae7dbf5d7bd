#include "bundle/locale.h"

#include <string.h>

char *locale_of(GHashTable *folders, const char *path, bool is_directory, char **merged) {
    if (!g_hash_table_size(folders)) return NULL;
    g_autofree char *folder = g_strdup(path);
    void *enabled = NULL;
    while (!g_hash_table_lookup_extended(folders, folder, NULL, &enabled) && *folder) {
        char *slash = strrchr(folder, '/');
        *(slash ? slash : folder) = 0;
    }
    if (!enabled || !strcmp(folder, path)) return NULL;
    const char *start = path + strlen(folder) + (*folder != 0), *end = strchrnul(start, '/');
    if (!*end && !is_directory) return NULL;
    if (merged) *merged = g_strconcat(folder, *folder || !*end ? end : end + 1, NULL);
    return g_strndup(start, (size_t)(end - start));
}

int locale_rank(const char *list, const char *locale) {
    g_auto(GStrv) choices = g_strsplit(list ? list : "", ",", 0);
    g_autofree char *wanted = g_strdelimit(g_strdup(locale), "_", '-');
    for (int i = 0; choices[i]; i++)
        if (!g_ascii_strcasecmp(g_strdelimit(g_strstrip(choices[i]), "_", '-'), wanted)) return i;
    return -1;
}
