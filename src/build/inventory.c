#include "build/inventory.h"

#include "base/clock.h"
#include "base/fold.h"
#include "base/io.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/path.h"
#include "bundle/folder.h"
#include "source/key.h"

#include <fcntl.h>

// An editor may have added a byte-order mark to a key file, or changed its line ends.
#define KEY_SLACK 8
#define APPLE_DOUBLE_PREFIX "._"
#define APPLE_DOUBLE_MAGIC "\x00\x05\x16\x07"
// How far apart file times can be: a clock tick, or two seconds where they have no fraction.
#define FINE_TICK (20 * MILLISECOND)
#define COARSE_TICK (2 * SECOND)

typedef struct {
    Inventory *inventory;
    Memo *memo;
    GHashTable *own_files;   // paths from the root
    GHashTable *above_rules; // folders that lead to a rule
    Asset *last;
    int64_t newest;
    GError *error;
} Walk;

static void asset_free(void *asset) {
    g_clear_pointer(&((Asset *)asset)->targets, g_ptr_array_unref);
    g_free(asset);
}

void inventory_free(Inventory *inventory) {
    if (inventory->root_fd >= 0) close(inventory->root_fd);
    g_ptr_array_unref(inventory->assets);
    g_hash_table_unref(inventory->by_path);
    g_ptr_array_unref(inventory->decisions);
    g_string_chunk_free(inventory->reasons);
    g_free(inventory);
}

static const Decision *decide(Inventory *inventory, const Asset *asset) {
    static const Decision none;
    const Decision *inherited = asset->parent ? asset->parent->decision : &none;
    Rule *rule = g_hash_table_lookup(inventory->rules->by_path, asset->path);
    if (!rule) return inherited;
    rule->path.used = true;
    Decision *decision = g_memdup2(inherited, sizeof *inherited);
    for (Setting setting = 0; setting < SETTING_COUNT; setting++)
        if (rule->lines[setting]) decision->by[setting] = rule;
    g_ptr_array_add(inventory->decisions, decision);
    return decision;
}

static Asset *add_asset(Inventory *inventory, Asset *parent, const char *path, mode_t type) {
    size_t path_size = strlen(path) + 1;
    Asset *asset = g_malloc(sizeof *asset + path_size);
    *asset = (Asset){.status.st_mode = type, .parent = parent, .number = inventory->assets->len};
    memcpy(asset->path, path, path_size);
    asset->decision = decide(inventory, asset);
    g_ptr_array_add(inventory->assets, asset);
    g_hash_table_insert(inventory->by_path, asset->path, asset);
    for (Asset *above = asset; above; above = above->parent) above->end = inventory->assets->len;
    return asset;
}

static const char *reason_at(Inventory *inventory, const char *verb, unsigned line) {
    g_autofree char *reason = g_strdup_printf("%s by %s:%u", verb, inventory->rules->name, line);
    return g_string_chunk_insert_const(inventory->reasons, reason);
}

static bool head_contains(const Inventory *inventory, const Asset *asset, size_t head_size, const char *magic,
                          size_t length) {
    g_autofree char *head = g_malloc(head_size);
    g_auto(Fd) fd = openat(inventory->root_fd, asset->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return io_read_at(fd, head, head_size, 0, PACE_WAIT) == (ssize_t)head_size &&
           memmem(head, head_size, magic, length);
}

static bool is_apple_double(const Inventory *inventory, const Asset *asset) {
    size_t length = sizeof APPLE_DOUBLE_MAGIC - 1;
    return g_str_has_prefix(path_name(asset->path), APPLE_DOUBLE_PREFIX) &&
           head_contains(inventory, asset, length, APPLE_DOUBLE_MAGIC, length);
}

// The answer is remembered, since a rebuild should not open files that have not changed.
static bool is_key(const Walk *walk, const Asset *asset) {
    if (labs(asset->status.st_size - (off_t)KEY_FILE_SIZE) > KEY_SLACK) return false;
    g_autoptr(GString) facts = g_string_new("key?");
    memo_note_version(facts, &asset->status);
    GVariant *answer = memo_get(walk->memo, memo_key(facts), "b");
    if (!answer) {
        size_t length = strlen(KEY_PREFIX);
        bool found = head_contains(walk->inventory, asset, length + KEY_SLACK, KEY_PREFIX, length);
        answer = memo_put(walk->memo, memo_key(facts), g_variant_new_boolean(found));
    }
    return g_variant_get_boolean(answer);
}

static const char *reason_in_rules(Inventory *inventory, const Asset *asset) {
    const Rule *rule = asset->decision->by[SETTING_PACK];
    if (!rule) return "covered by no rule that sets `pack`";
    return rule->values[SETTING_PACK] == PACK_IGNORE
               ? reason_at(inventory, "ignored", rule->lines[SETTING_PACK])
               : NULL;
}

static const char *reason_in_file(const Walk *walk, const Asset *asset) {
    mode_t type = asset->status.st_mode;
    if (S_ISLNK(type)) return NULL;
    const char *reason = !S_ISREG(type)                            ? "a device, pipe or socket"
                         : is_apple_double(walk->inventory, asset) ? "an AppleDouble companion from macOS"
                         : is_key(walk, asset)                     ? "a key file"
                                                                   : NULL;
    if (reason) log_note("%s: left out, since it is %s", asset->path, reason);
    return reason;
}

static bool fail_changed(const Asset *asset, GError **error) {
    return fail(error, EBUSY, "%s changed during the build; build again", asset->path);
}

static bool take_status(Walk *walk, Asset *asset) {
    mode_t listed = asset->status.st_mode;
    if (fstatat(walk->inventory->root_fd, asset->path, &asset->status, AT_SYMLINK_NOFOLLOW))
        return fail_errno(&walk->error, "%s: cannot read", asset->path);
    if ((asset->status.st_mode & S_IFMT) != listed) return fail_changed(asset, &walk->error);
    int64_t changed = clock_from_timespec(asset->status.st_ctim);
    if (changed > walk->newest && changed <= clock_read(CLOCK_REALTIME)) walk->newest = changed;
    return true;
}

static void judge(Walk *walk, Asset *asset) {
    Inventory *inventory = walk->inventory;
    const Pattern *excluded = rules_match(inventory->rules->excludes, asset->path);
    asset->left_out = excluded ? reason_at(inventory, "excluded", excluded->clause.line)
                      : g_hash_table_contains(walk->own_files, asset->path) ? "one of the build's own files"
                                                                            : NULL;
    bool final = asset->left_out;
    if (!asset->left_out) asset->left_out = reason_in_rules(inventory, asset);
    if (!asset->left_out && !asset_is_folder(asset) && take_status(walk, asset))
        asset->left_out = reason_in_file(walk, asset);
    asset->closed = asset->left_out && asset_is_folder(asset) &&
                    (final || !g_hash_table_contains(walk->above_rules, asset->path));
    asset->included = !asset->left_out && asset_setting(asset, SETTING_PACK) == PACK_COLLECT;
}

static bool visit(void *context, const FolderEntry *entry) {
    Walk *walk = context;
    if (walk->error) return false;
    if (walk->inventory->assets->len > LIMIT_MEMBERS)
        return fail(&walk->error, EFBIG, "there are more files than the limit of %d", LIMIT_MEMBERS);
    Asset *parent = walk->last;
    while (!path_is_within(entry->path, parent->path)) parent = parent->parent;
    Asset *asset = walk->last = add_asset(walk->inventory, parent, entry->path, entry->type);
    judge(walk, asset);
    return asset_is_folder(asset) && !asset->closed;
}

// A write in the same tick as the last one would leave a file's times as they are, and go unnoticed by
// this build and the next.
static void wait_out_tick(int64_t newest) {
    int64_t over = newest + (newest % SECOND ? 0 : COARSE_TICK),
            deadline = clock_now() + COARSE_TICK + FINE_TICK;
    while (clock_read(CLOCK_REALTIME_COARSE) <= over && clock_now() < deadline) g_usleep(500);
}

static void add_if_inside(GHashTable *inside, const char *root, const char *given) {
    g_autofree char *path = given && *given ? path_resolve(given) : NULL;
    char *clean = path && path_is_within(path, root) ? path_clean(path + strlen(root), NULL) : NULL;
    if (clean) g_hash_table_add(inside, clean);
}

static GHashTable *own_paths(const Rules *rules, const char *const *paths, size_t count) {
    GHashTable *inside = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    add_if_inside(inside, rules->root, rules->file);
    add_if_inside(inside, rules->root, getenv(KEY_FILE_VARIABLE));
    for (size_t i = 0; i < count; i++) add_if_inside(inside, rules->root, paths[i]);
    return inside;
}

static GHashTable *folders_above(const GPtrArray *rules) {
    GHashTable *folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < rules->len; i++) {
        const char *path = ((Rule *)rules->pdata[i])->path.text;
        for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
            g_hash_table_add(folders, g_strndup(path, (size_t)(slash - path)));
    }
    return folders;
}

Inventory *inventory_take(const Rules *rules, const char *const *own_files, size_t count, Memo *memo,
                          GError **error) {
    g_autoptr(Inventory) inventory = g_new(Inventory, 1);
    *inventory = (Inventory){rules,
                             -1,
                             g_ptr_array_new_with_free_func(asset_free),
                             g_hash_table_new(g_str_hash, g_str_equal),
                             g_ptr_array_new_with_free_func(g_free),
                             g_string_chunk_new(KIB)};
    inventory->root_fd = open(rules->root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (inventory->root_fd < 0) return fail_errno_null(error, "cannot open %s", rules->root);
    g_autoptr(GHashTable) own = own_paths(rules, own_files, count), above = folders_above(rules->rules);
    Walk walk = {inventory, memo, own, above, add_asset(inventory, NULL, "", S_IFDIR)};
    g_autoptr(GPtrArray) folders = folder_list(inventory->root_fd, visit, &walk, error);
    g_autoptr(GError) cause = walk.error;
    if (folders && cause) g_propagate_error(error, g_error_copy(cause));
    if (!folders || cause) return fail_within_null(error, "%s: ", rules->root);
    wait_out_tick(walk.newest);
    return g_steal_pointer(&inventory);
}

Asset *inventory_nearest(const Inventory *inventory, const char *path) {
    g_autofree char *above = g_strdup(path);
    Asset *asset;
    while (!(asset = g_hash_table_lookup(inventory->by_path, above))) {
        char *slash = strrchr(above, '/');
        *(slash ? slash : above) = 0;
    }
    return asset;
}

bool inventory_check_unchanged(const Inventory *inventory, GError **error) {
    for (guint i = 0; i < inventory->assets->len; i++) {
        const Asset *asset = inventory->assets->pdata[i];
        struct stat now;
        if (asset->included && !asset_is_folder(asset) &&
            (fstatat(inventory->root_fd, asset->path, &now, AT_SYMLINK_NOFOLLOW) ||
             !io_same_version(&now, &asset->status)))
            return fail_changed(asset, error);
    }
    return true;
}

void inventory_report_collisions(const Inventory *inventory) {
    g_autoptr(GHashTable) folded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 1; i < inventory->assets->len; i++) {
        Asset *asset = inventory->assets->pdata[i];
        if (!asset->included) continue;
        char *key = fold_name(asset->path);
        const Asset *other = g_hash_table_lookup(folded, key);
        if (other)
            log_warning("%s and %s collide where case is ignored, as on Windows and macOS; rename one",
                        other->path, asset->path);
        g_hash_table_insert(folded, key, asset);
    }
}

char *asset_chain(const Asset *asset) {
    g_autoptr(GPtrArray) backwards = g_ptr_array_new();
    for (; asset; asset = asset->referrer) g_ptr_array_add(backwards, (char *)asset->path);
    GString *chain = g_string_new("");
    for (guint i = backwards->len; i--;)
        g_string_append_printf(chain, "%s%s", (char *)backwards->pdata[i], i ? " -> " : "");
    return g_string_free(chain, false);
}
