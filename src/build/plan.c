#include "build/plan.h"

#include "base/path.h"
#include "build/references.h"
#include "bundle/locale.h"

#define ROOT_LABEL "root"

static void group_free(void *item) {
    Group *group = item;
    g_free(group->label);
    g_free(group->locale);
    g_clear_pointer(&group->files, g_ptr_array_unref);
    g_free(group);
}

void plan_free(Plan *plan) {
    g_clear_pointer(&plan->inventory, inventory_free);
    g_ptr_array_unref(plan->groups);
    g_free(plan);
}

static char *label_of(const Rules *rules, const Asset *asset, bool *named_after_file) {
    Label label = (Label)asset_setting(asset, SETTING_LABEL);
    if (label == LABEL_FOLDER_PATH_EXCEPT_BIG)
        label = (uint64_t)asset->status.st_size >= rules->big_file ? LABEL_FILE_PATH : LABEL_FOLDER_PATH;
    *named_after_file = label == LABEL_FILE_PATH || label == LABEL_FILE_NAME;
    if (*named_after_file)
        return path_without_extension(label == LABEL_FILE_PATH ? asset->path : path_name(asset->path));
    const char *path = label == LABEL_RULE_PATH     ? asset->decision->by[SETTING_LABEL]->path.text
                       : label == LABEL_FOLDER_NAME ? path_name(asset->parent->path)
                                                    : asset->parent->path;
    *named_after_file = !strcmp(path, asset->path);
    return g_strdup(*path ? path : ROOT_LABEL);
}

static Rename *rename_at(const Rules *rules, const char *rest) {
    for (guint i = 0; i < rules->renames->len; i++) {
        Rename *rename = rules->renames->pdata[i];
        size_t length = strlen(rename->from.text);
        if (length && !strncmp(rest, rename->from.text, length) && (!rest[length] || rest[length] == '/'))
            return rename;
    }
    return NULL;
}

// Replaces whole components, in one pass.
static char *renamed(const Rules *rules, const char *label) {
    GString *result = g_string_new("");
    while (*label) {
        Rename *rename = rename_at(rules, label);
        size_t length = rename ? strlen(rename->from.text) : strcspn(label, "/");
        if (rename) rename->from.used = true;
        if (result->len && (!rename || *rename->to)) g_string_append_c(result, '/');
        g_string_append_len(result, rename ? rename->to : label, rename ? -1 : (gssize)length);
        label += length + (label[length] == '/');
    }
    return g_string_free(result->len ? result : g_string_append(result, ROOT_LABEL), false);
}

static int compare_groups(const Group *a, const Group *b) {
    int order = strcmp(a->label, b->label);
    if (!order) order = g_strcmp0(a->locale, b->locale);
    if (!order) order = (int)a->delivery - (int)b->delivery;
    return order ? order : a->encrypted - b->encrypted;
}

static int compare_group_items(const void *a, const void *b) {
    return compare_groups(*(Group *const *)a, *(Group *const *)b);
}

static guint group_hash(const void *group) {
    return g_str_hash(((const Group *)group)->label);
}

static gboolean group_equal(const void *a, const void *b) {
    return !compare_groups(a, b);
}

static void assign(Plan *plan, GHashTable *groups, Asset *asset) {
    const Rules *rules = plan->inventory->rules;
    bool named_after_file;
    g_autofree char *label = label_of(rules, asset, &named_after_file);
    asset->always_builtin = rules_match(rules->always_builtin, asset->path);
    Group *wanted = g_new(Group, 1);
    *wanted = (Group){.label = renamed(rules, label),
                      .locale = locale_of(rules->locale_folders, asset->path, false, NULL),
                      .delivery = asset->always_builtin ? DELIVERY_BUILTIN
                                                        : (Delivery)asset_setting(asset, SETTING_DELIVERY),
                      .encrypted = asset_setting(asset, SETTING_ENCRYPT)};
    asset->group = g_hash_table_lookup(groups, wanted);
    if (asset->group) {
        group_free(wanted);
    } else {
        asset->group = wanted;
        wanted->files = g_ptr_array_new();
        g_hash_table_add(groups, wanted);
        g_ptr_array_add(plan->groups, wanted);
    }
    asset->group->named_after_file |= named_after_file;
    asset->group->size += (uint64_t)asset->status.st_size;
    g_ptr_array_add(asset->group->files, asset);
}

// A profile has paths as the mount showed them, which may be without their locale.
static guint rank_of(const Rules *rules, GHashTable *order, const Asset *asset) {
    g_autofree char *merged = NULL;
    g_autofree char *locale = locale_of(rules->locale_folders, asset->path, false, &merged);
    guint rank = GPOINTER_TO_UINT(g_hash_table_lookup(order, asset->path));
    if (!rank && locale) rank = GPOINTER_TO_UINT(g_hash_table_lookup(order, merged));
    return rank ? rank : G_MAXUINT;
}

static int compare_ranks(const void *a, const void *b, void *context) {
    const guint *ranks = context;
    guint x = ranks[(*(Asset *const *)a)->number], y = ranks[(*(Asset *const *)b)->number];
    return (x > y) - (x < y);
}

static void put_in_order(const Plan *plan, GHashTable *order) {
    const GPtrArray *assets = plan->inventory->assets;
    g_autofree guint *ranks = g_new(guint, assets->len);
    for (guint i = 0; i < assets->len; i++)
        ranks[i] = rank_of(plan->inventory->rules, order, assets->pdata[i]);
    for (guint i = 0; i < plan->groups->len; i++)
        g_ptr_array_sort_with_data(((Group *)plan->groups->pdata[i])->files, compare_ranks, ranks);
}

Plan *plan_new(const Rules *rules, const PlanOptions *options, GError **error) {
    g_autoptr(Plan) plan = g_new(Plan, 1);
    *plan = (Plan){inventory_take(rules, options->own_files, options->own_count, options->memo, error),
                   g_ptr_array_new_with_free_func(group_free)};
    if (!plan->inventory ||
        !references_follow(plan->inventory, options->memo, options->threads, &plan->broken_references, error))
        return NULL;
    g_autoptr(GHashTable) groups = g_hash_table_new(group_hash, group_equal);
    for (guint i = 0; i < plan->inventory->assets->len; i++) {
        Asset *asset = plan->inventory->assets->pdata[i];
        if (!asset->included) continue;
        plan->encrypted |= asset_setting(asset, SETTING_ENCRYPT);
        if (!asset_is_folder(asset)) assign(plan, groups, asset);
    }
    g_ptr_array_sort(plan->groups, compare_group_items);
    if (options->order) put_in_order(plan, options->order);
    rules_report_unused(rules);
    inventory_report_collisions(plan->inventory);
    return g_steal_pointer(&plan);
}
