#include "build/references.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/path.h"
#include "build/finder.h"
#include "bundle/locale.h"

#include <unistd.h>

#define MOST_LOGGED 50

typedef struct {
    Asset *asset;
    Finder *finder;
    GVariant *found;
} Job;

typedef struct {
    Inventory *inventory;
    Memo *memo;
    GHashTable *localised; // from a path without its locale to the Assets that show there
    GPtrArray *fresh;      // Assets that are included and not yet searched
    unsigned broken;
} Follower;

static void include(Follower *follower, Asset *from, Asset *to) {
    if (!asset_is_folder(to) && to != from) {
        if (!from->targets) from->targets = g_ptr_array_new();
        g_ptr_array_add(from->targets, to);
    }
    if (to->included) return;
    to->included = true;
    to->referrer = from;
    g_ptr_array_add(follower->fresh, to);
}

// Includes an asset with all that can be packed under it, or just the part of that which `filter` matches.
static void include_all(Follower *follower, Asset *from, const Asset *top, const GRegex *filter) {
    for (guint i = top->number; i < top->end; i++) {
        Asset *asset = follower->inventory->assets->pdata[i];
        if (!asset->left_out && (!filter || g_regex_match(filter, asset->path, 0, NULL)))
            include(follower, from, asset);
    }
}

// A clean path from the root, or NULL if it would lead out.
static char *join_inside(const char *folder, const char *path) {
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    g_autoptr(GString) joined = g_string_new(folder);
    for (char **name = names; *name; name++) {
        const char *slash = strrchr(joined->str, '/');
        if (!strcmp(*name, "..")) {
            if (!joined->len) return NULL;
            g_string_truncate(joined, slash ? (size_t)(slash - joined->str) : 0);
        } else if (**name && !path_is_dots(*name)) {
            g_string_append(g_string_append(joined, joined->len ? "/" : ""), *name);
        }
    }
    return g_string_free(g_steal_pointer(&joined), false);
}

static char *link_target(const Inventory *inventory, const Asset *link) {
    char target[LIMIT_PATH + 1] = "";
    if (readlinkat(inventory->root_fd, link->path, target, LIMIT_PATH) < 0 || *target == '/') return NULL;
    return join_inside(link->parent->path, target);
}

static bool include_localised(Follower *follower, Asset *from, const char *path) {
    const GPtrArray *variants = g_hash_table_lookup(follower->localised, path);
    for (guint i = 0; variants && i < variants->len; i++) include(follower, from, variants->pdata[i]);
    return variants;
}

// Returns NULL once the path is included, or else what is wrong with it, to follow "which is".
static const char *reach(Follower *follower, Asset *from, const char *path, int hops) {
    if (!path) return "outside the root";
    bool localised = include_localised(follower, from, path);
    Asset *nearest = inventory_nearest(follower->inventory, path);
    const char *rest = path + strlen(nearest->path);
    if (nearest->left_out && (nearest->closed || !asset_is_folder(nearest)))
        return localised ? NULL : nearest->left_out;
    if (!*rest) {
        include_all(follower, from, nearest, NULL);
        return NULL;
    }
    if (!S_ISLNK(nearest->status.st_mode) || hops == LIMIT_LINK_HOPS) return localised ? NULL : "missing";
    include(follower, from, nearest);
    g_autofree char *target = link_target(follower->inventory, nearest);
    g_autofree char *through = target ? join_inside(target, rest) : NULL;
    return reach(follower, from, through, hops + 1);
}

// A template's arguments are known only when it is opened, so each could be any text.
static bool reach_any_argument(Follower *follower, Asset *from, const char *path) {
    g_autoptr(GString) pattern = g_string_new("^");
    const char *first = NULL;
    for (const char *next = path; *next; next++) {
        if (*next == '$' && next[1] >= '1' && next[1] <= '9') {
            first = first ? first : next;
            g_string_append(pattern, "[^/]*");
            next++;
        } else {
            g_string_append_printf(pattern, "\\x%02x", (unsigned char)*next);
        }
    }
    g_autoptr(GRegex) filter =
        first ? g_regex_new(g_string_append(pattern, "\\z")->str, G_REGEX_RAW, 0, NULL) : NULL;
    if (!filter) return false;
    g_autofree char *fixed = g_strndup(path, (size_t)(first - path + 1));
    include_all(follower, from, inventory_nearest(follower->inventory, fixed), filter);
    return true;
}

static char *locate(const Rules *rules, const Asset *from, const char *written) {
    if (*written == '/' && path_is_within(written, rules->root)) written += strlen(rules->root);
    bool relative = g_str_has_prefix(written, "./") || g_str_has_prefix(written, "../");
    return join_inside(relative ? from->parent->path : "", written);
}

static void follow(Follower *follower, const Job *job, const char *written) {
    const Rules *rules = follower->inventory->rules;
    g_autofree char *path = locate(rules, job->asset, written);
    const char *problem = reach(follower, job->asset, path, 0);
    if (problem && strpbrk(written, "|\\")) { // a template with its arguments, or a path from Windows
        g_autofree char *plain = g_strdelimit(g_strndup(written, strcspn(written, "|")), "\\", '/');
        g_free(path);
        path = locate(rules, job->asset, plain);
        if (*plain) problem = reach(follower, job->asset, path, 0);
    }
    if (!problem || job->finder->optional ||
        (path && asset_setting(job->asset, SETTING_TEMPLATE) &&
         reach_any_argument(follower, job->asset, path)) ||
        follower->broken++ >= MOST_LOGGED)
        return;
    g_autofree char *chain = asset_chain(job->asset);
    log_error("%s:%u: %s -> %s, which is %s", rules->name, job->finder->line, chain, path ? path : written,
              problem);
}

// A link may be meant for the machine that mounts the release, so one that leads nowhere is no error.
static void follow_link(Follower *follower, Asset *link) {
    g_autofree char *target = link_target(follower->inventory, link);
    const char *problem = reach(follower, link, target, 0);
    if (problem) log_warning("%s is packed as a symbolic link, but its target is %s", link->path, problem);
}

static bool search(void *context, void *item, GError **error) {
    const Follower *follower = context;
    Job *job = item;
    job->found = finder_search(follower->inventory, job->finder, job->asset, follower->memo, error);
    return job->found;
}

// Breadth first, so that the chain to each file is a shortest one.
static bool follow_fresh(Follower *follower, unsigned threads, GError **error) {
    const GPtrArray *finders = follower->inventory->rules->finders;
    g_autoptr(GPtrArray) wave = follower->fresh, jobs = g_ptr_array_new_with_free_func(g_free);
    follower->fresh = g_ptr_array_new();
    for (guint i = 0; i < wave->len; i++) {
        Asset *asset = wave->pdata[i];
        if (S_ISLNK(asset->status.st_mode)) follow_link(follower, asset);
        for (guint j = 0; S_ISREG(asset->status.st_mode) && j < finders->len; j++)
            if (rules_match(((Finder *)finders->pdata[j])->in, asset->path))
                g_ptr_array_add(jobs, g_memdup2(&(Job){asset, finders->pdata[j]}, sizeof(Job)));
    }
    if (!parallel_each(jobs, threads, search, follower, error)) return false;
    for (guint i = 0; i < jobs->len; i++) {
        const Job *job = jobs->pdata[i];
        g_autofree const char **paths = g_variant_get_bytestring_array(job->found, NULL);
        job->finder->searched = true;
        job->finder->found |= *paths != NULL;
        for (const char **path = paths; *path; path++) follow(follower, job, *path);
    }
    return true;
}

static void note_localised(Follower *follower, Asset *asset) {
    g_autofree char *merged = NULL;
    g_autofree char *locale =
        locale_of(follower->inventory->rules->locale_folders, asset->path, false, &merged);
    if (!locale) return;
    GPtrArray *variants = g_hash_table_lookup(follower->localised, merged);
    if (!variants)
        g_hash_table_insert(follower->localised, g_steal_pointer(&merged), variants = g_ptr_array_new());
    g_ptr_array_add(variants, asset);
}

static int compare_numbers(const void *a, const void *b) {
    const Asset *x = *(Asset *const *)a, *y = *(Asset *const *)b;
    return (x->number > y->number) - (x->number < y->number);
}

static void sort_without_repeats(GPtrArray *assets) {
    g_ptr_array_sort(assets, compare_numbers);
    guint kept = 0;
    for (guint i = 0; i < assets->len; i++)
        if (!kept || assets->pdata[kept - 1] != assets->pdata[i]) assets->pdata[kept++] = assets->pdata[i];
    g_ptr_array_set_size(assets, (int)kept);
}

bool references_follow(Inventory *inventory, Memo *memo, unsigned threads, unsigned *broken, GError **error) {
    g_autoptr(GHashTable) localised =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    Follower follower = {inventory, memo, localised, g_ptr_array_new()};
    for (guint i = 0; i < inventory->assets->len; i++) {
        Asset *asset = inventory->assets->pdata[i];
        if (asset->included) g_ptr_array_add(follower.fresh, asset);
        if (!asset->left_out && !asset_is_folder(asset)) note_localised(&follower, asset);
    }
    for (guint i = 0; i < inventory->rules->finders->len; i++)
        finder_prepare(inventory->rules->finders->pdata[i], inventory->rules);
    bool ok = true;
    while (ok && follower.fresh->len) ok = follow_fresh(&follower, threads, error);
    g_ptr_array_unref(follower.fresh);
    for (guint i = inventory->assets->len; i--;) {
        Asset *asset = inventory->assets->pdata[i];
        if (asset->targets) sort_without_repeats(asset->targets);
        if (asset->included && asset->parent) asset->parent->included = true;
    }
    *broken = follower.broken;
    return ok;
}
