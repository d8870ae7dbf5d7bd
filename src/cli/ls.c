#include "cli/output.h"
#include "cli/sources.h"
#include "tree/walk.h"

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
    Tree *tree;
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

static void print_details(const char *path, const struct stat *status, int64_t size, const char *target) {
    char permissions[] = "rwxrwxrwx", when[64] = "?";
    for (int i = 0; i < 9; i++)
        if (!(status->st_mode & 0400U >> i)) permissions[i] = '-';
    struct tm local;
    if (localtime_r(&status->st_mtime, &local)) strftime(when, sizeof when, "%F %R", &local);
    g_autofree char *before = g_strdup_printf("%c%s %12" PRId64 " %s ", types[status->st_mode >> 12].letter,
                                              permissions, size, when);
    g_autofree char *line = g_strconcat(path, target ? " -> " : NULL, target, NULL);
    output_path(before, line, S_ISDIR(status->st_mode) ? "/" : "");
}

static bool print_entry(void *context, const char *path, const TreeEntry *entry, GError **error) {
    Lister *lister = context;
    const struct stat *status = &entry->status;
    int64_t size = S_ISDIR(status->st_mode) ? 0 : status->st_size;
    g_autofree char *target = NULL;
    if (S_ISLNK(status->st_mode) && !(target = tree_read_link(lister->tree, entry->node, error)))
        return false;
    if (lister->settings->json)
        output_json_element(json_pack("{so ss sI si sI so*}", "path", text_to_json(path), "type",
                                      types[status->st_mode >> 12].name, "size", (json_int_t)size, "mode",
                                      (int)(status->st_mode & 07777), "mtime", (json_int_t)status->st_mtime,
                                      "target", target ? text_to_json(target) : NULL),
                            &lister->first);
    else if (lister->settings->details)
        print_details(path, status, size, target);
    else
        output_path("", path, S_ISDIR(status->st_mode) ? "/" : "");
    return true;
}

static bool run(const Invocation *invocation, GError **error) {
    g_auto(Sources) sources = {0};
    if (!sources_open(&sources, invocation, invocation->count, false, error)) return false;
    Lister lister = {invocation->settings, sources.tree, true};
    if (!tree_walk(sources.tree, tree_root(sources.tree), "", print_entry, &lister, error)) return false;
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
