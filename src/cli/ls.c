#include "cli/output.h"
#include "cli/sources.h"
#include "tree/census.h"

#include <inttypes.h>
#include <time.h>

typedef struct {
    bool details, json;
} Settings;

static const Option options[] = {
    {"long", 'l', OPTION_FLAG, offsetof(Settings, details), NULL,
     "Show modes, sizes, times and link targets"},
    {"json", 0, OPTION_FLAG, offsetof(Settings, json), NULL, "Print JSON"},
    {0},
};

typedef struct {
    const Settings *settings;
    bool first;
} Lister;

static const struct {
    char letter;
    const char *name;
} types[16] = {[S_IFREG >> 12] = {'-', "file"},
               [S_IFDIR >> 12] = {'d', "directory"},
               [S_IFLNK >> 12] = {'l', "symlink"},
               [S_IFIFO >> 12] = {'p', "fifo"},
               [S_IFCHR >> 12] = {'c', "character-device"},
               [S_IFBLK >> 12] = {'b', "block-device"},
               [S_IFSOCK >> 12] = {'s', "socket"}};

static void print_details(const CensusEntry *entry) {
    char permissions[] = "rwxrwxrwx", when[64] = "?";
    for (int i = 0; i < 9; i++)
        if (!(entry->mode & 0400U >> i)) permissions[i] = '-';
    struct tm local;
    if (localtime_r(&entry->mtime.tv_sec, &local)) strftime(when, sizeof when, "%F %R", &local);
    g_autofree char *before = g_strdup_printf("%c%s %12" PRIu64 " %s ", types[entry->mode >> 12].letter,
                                              permissions, entry->size, when);
    g_autofree char *line = g_strconcat(entry->path, entry->target ? " -> " : NULL, entry->target, NULL);
    output_path(before, line, S_ISDIR(entry->mode) ? "/" : "");
}

static json_t *describe(const CensusEntry *entry) {
    return json_pack("{so ss sI si sI so*}", "path", text_to_json(entry->path), "type",
                     types[entry->mode >> 12].name, "size", (json_int_t)entry->size, "mode",
                     (int)(entry->mode & 07777), "mtime", (json_int_t)entry->mtime.tv_sec, "target",
                     entry->target ? text_to_json(entry->target) : NULL);
}

static void print_entry(void *context, const CensusEntry *entry) {
    Lister *lister = context;
    if (lister->settings->json)
        output_json_element(describe(entry), &lister->first);
    else if (lister->settings->details)
        print_details(entry);
    else
        output_path("", entry->path, S_ISDIR(entry->mode) ? "/" : "");
}

static bool run(const Invocation *invocation, GError **error) {
    g_auto(Sources) sources = {0};
    if (!sources_open(&sources, invocation, invocation->count, false, error)) return false;
    Lister lister = {invocation->settings, true};
    if (!census_take(sources.tree, print_entry, &lister, error)) return false;
    if (lister.settings->json) output_json_end(lister.first);
    return true;
}

const Command ls_command = {
    "ls",
    "SOURCE...",
    "List the merged tree, without mounting",
    1,
    ANY_NUMBER,
    .takes_sources = true,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
