// What the daemon does for each command on its control socket.
#include "mount/control.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/progress.h"
#include "base/text.h"
#include "base/version.h"
#include "mount/helper.h"
#include "mount/launch.h"
#include "mount/notifier.h"
#include "mount/preload.h"
#include "mount/stack.h"
#include "tree/diff.h"

#include <string.h>
#include <unistd.h>

#define ONE_OR_MORE G_MAXUINT

static json_t *count(uint64_t value) {
    return json_integer((json_int_t)value);
}

static bool status(Mount *mount, Connection *connection, char **arguments G_GNUC_UNUSED, GError **error) {
    const MountCounters *counters = &mount->counters;
    BlockCacheStats cache = block_cache_stats(mount->store->blocks);
    uint64_t uses = cache.hits + cache.misses;
    g_autoptr(json_t) report = json_pack(
        "{so ss si so sb sb so s{so so so so sf} so so so so so so so so so}", "mountpoint",
        text_to_json(mount->options->mountpoint), "version", BUNDLEFS_VERSION, "pid", getpid(),
        "uptime_seconds", count((uint64_t)((clock_now() - mount->started) / SECOND)), "writable",
        mount->options->loose != NULL, "helper_running", helper_is_alive(mount->helper), "layers",
        stack_describe(mount->stack), "cache", "capacity", count(cache.capacity), "used", count(cache.used),
        "hits", count(cache.hits), "misses", count(cache.misses), "hit_rate",
        uses ? (double)cache.hits / (double)uses : 0.0, "bytes_read", count(mount->store->bytes_read),
        "bytes_served", count(counters->bytes_served), "bytes_warmed", count(counters->bytes_warmed),
        "bytes_written", count(counters->bytes_written), "requests", count(counters->requests), "reads",
        count(counters->reads), "io_errors", count(counters->errors), "events", count(counters->events),
        "unwatched_directories", count(tree_unwatched(mount->tree)));
    HttpStats http = http_stats(mount->store->http);
    json_object_update_new(report, json_pack("{so so sb sb}", "bytes_downloaded", count(http.bytes),
                                             "http_requests", count(http.requests), "offline", http.offline,
                                             "preloading", launch_is_busy(mount->launch)));
    g_autofree char *text = json_dumps(report, JSON_COMPACT);
    return connection_send_row(connection, (const char *[]){text, NULL}, error);
}

// Rows of: "file" or "marker", the layer's location and its kind.
static bool which(Mount *mount, Connection *connection, char **arguments, GError **error) {
    g_autoptr(GArray) versions = tree_versions(mount->tree, arguments[0], error);
    for (guint i = 0; versions && i < versions->len; i++) {
        const TreeVersion *version = &g_array_index(versions, TreeVersion, i);
        const char *row[] = {version->is_marker ? "marker" : "file", version->layer->location,
                             layer_kind(version->layer), NULL};
        if (!connection_send_row(connection, row, error)) return false;
    }
    return versions;
}

static const char *type_letter(const TreeEntry *entry) {
    return !entry                            ? ""
           : S_ISDIR(entry->status.st_mode)  ? "d"
           : S_ISLNK(entry->status.st_mode)  ? "l"
           : S_ISREG(entry->status.st_mode)  ? "f"
           : S_ISSOCK(entry->status.st_mode) ? "s"
                                             : "o";
}

typedef struct {
    Connection *connection;
    bool has_repository;
} Changes;

static bool send_difference(void *context, const Difference *difference, GError **error) {
    Changes *found = context;
    found->has_repository |= difference->kind == 'A' && !strcmp(difference->path, LOOSE_REPOSITORY);
    if (found->has_repository && path_is_within(difference->path, LOOSE_REPOSITORY)) return true;
    const char *row[] = {(char[]){difference->kind, 0}, difference->path, type_letter(difference->after),
                         type_letter(difference->before), NULL};
    return connection_send_row(found->connection, row, error);
}

// Rows of: the change, the path, and its type after and before.
static bool changes(Mount *mount, Connection *connection, char **arguments G_GNUC_UNUSED, GError **error) {
    g_autoptr(GPtrArray) stack = tree_stack(mount->tree), lower = layer_stack_without_loose(stack);
    g_autoptr(Tree) before = tree_new_like(mount->tree, lower, error);
    g_autoptr(Tree) after = before ? tree_new_like(mount->tree, stack, error) : NULL;
    return after && tree_diff(before, after, send_difference, &(Changes){connection}, error);
}

static bool revert(Mount *mount, Connection *connection G_GNUC_UNUSED, char **arguments, GError **error) {
    g_autofree char *path = path_clean(arguments[0], error);
    return path && tree_revert(mount->tree, path, *arguments[1], error);
}

static bool watch(Mount *mount G_GNUC_UNUSED, Connection *connection, char **arguments G_GNUC_UNUSED,
                  GError **error) {
    return connection_watch(connection, error);
}

static void send_progress(void *connection, const char *const *row) {
    connection_send_row(connection, row, NULL);
}

// Rows of progress. The thread, and so the relay, ends with its connection.
static bool change_layers(Mount *mount, Connection *connection, char **arguments, GError **error) {
    progress_relay((ProgressRelay){send_progress, connection});
    if (!strcmp(arguments[0], "refresh")) return stack_refresh(mount->stack, error);
    g_autofree char *prefix = path_clean(arguments[2], error);
    return prefix && (strcmp(arguments[0], "add") ? stack_remove : stack_add)(
                         mount->stack, &(LayerSpec){arguments[1], prefix, arguments[3]}, error);
}

static void catch_up(Mount *mount) {
    tree_catch_up(mount->tree);
    notifier_wait(mount->notifier, notifier_last(mount->notifier), NOTICE_PATIENCE);
}

bool commands_run(Mount *mount, Connection *connection, char **request, GError **error) {
    static const struct {
        const char *name;
        guint arguments;
        bool (*run)(Mount *mount, Connection *connection, char **arguments, GError **error);
    } commands[] = {{"status", 0, status},
                    {"which", 1, which},
                    {"changes", 0, changes},
                    {"revert", 2, revert},
                    {"watch", 0, watch},
                    {"layers", 4, change_layers},
                    {"preload", ONE_OR_MORE, preload_run}};
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (strcmp(request[0], commands[i].name) != 0 ||
            (commands[i].arguments == ONE_OR_MORE ? !request[1]
                                                  : g_strv_length(request + 1) != commands[i].arguments))
            continue;
        // A command sees every edit made before it, and whoever ran it sees its effects.
        bool settles = commands[i].run != status;
        if (settles) catch_up(mount);
        http_watch(http_flag_is_set, &mount->ending);
        bool ok = commands[i].run(mount, connection, request + 1, error);
        if (settles) catch_up(mount);
        return ok;
    }
    return fail(error, ENOSYS,
                "the daemon, version " BUNDLEFS_VERSION ", does not know the command '%s'; mount again",
                request[0]);
}
