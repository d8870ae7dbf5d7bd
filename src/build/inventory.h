// Everything under the root, and what the rules say about it.
#pragma once

#include "build/memo.h"
#include "build/rules.h"

#include <sys/stat.h>

// The deepest rule that gives each setting, or NULL.
typedef struct {
    const Rule *by[SETTING_COUNT];
} Decision;

typedef struct Asset Asset;
typedef struct Group Group;

struct Asset {
    struct stat status; // only the type, for a folder and for what the rules leave out
    const Decision *decision;
    Asset *parent;
    guint number, end;    // its place among the assets, and that after its last descendant
    const char *left_out; // why it cannot be packed, to follow "it is"; NULL if it can
    bool closed;          // a folder that was not entered
    bool included;
    // What references_follow adds.
    GPtrArray *targets;    // the Assets that it refers to, or NULL
    const Asset *referrer; // that pulled a passive file in
    // What plan_new adds to an included file.
    const Pattern *always_builtin;
    Group *group;
    char path[];
};

typedef struct {
    const Rules *rules;
    int root_fd;
    GPtrArray *assets; // the root first; then sorted by name, each folder before its contents
    GHashTable *by_path;
    GPtrArray *decisions;
    GStringChunk *reasons;
} Inventory;

// `own_files` are the paths of what the build reads or writes itself, which is never packed. Some may
// be NULL.
Inventory *inventory_take(const Rules *rules, const char *const *own_files, size_t count, Memo *memo,
                          GError **error);
void inventory_free(Inventory *inventory);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Inventory, inventory_free)

// The asset at a clean path, or else its nearest ancestor.
Asset *inventory_nearest(const Inventory *inventory, const char *path);
// Fails if an included file is no longer what it was.
bool inventory_check_unchanged(const Inventory *inventory, GError **error);
// Warns of included names that differ only in case or Unicode normalisation.
void inventory_report_collisions(const Inventory *inventory);

static inline int asset_setting(const Asset *asset, Setting setting) {
    const Rule *rule = asset->decision->by[setting];
    return rule ? rule->values[setting] : 0;
}

static inline bool asset_is_folder(const Asset *asset) {
    return S_ISDIR(asset->status.st_mode);
}

// The references that lead to an asset, such as "a.cfg -> b.cfg -> c.png".
char *asset_chain(const Asset *asset);
