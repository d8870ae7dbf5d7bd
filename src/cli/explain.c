#include "base/path.h"
#include "build/plan.h"
#include "cli/output.h"

#include <fcntl.h>
#include <unistd.h>

#define MOST_LISTED 20

typedef struct {
    char *rules;
} Settings;

static const Option options[] = {
    {"rules", 0, OPTION_TEXT, offsetof(Settings, rules), "RULES",
     "A rules file or a folder; " RULES_NAME " by default"},
    {0},
};

static void print_fact(const char *name, const char *value, const char *reason) {
    g_autofree char *before = g_strdup_printf("  %-14s ", name);
    g_autofree char *text = reason ? g_strdup_printf("%-12s (%s)", value, reason) : g_strdup(value);
    output_path(before, text, "");
}

static void print_settings(const Rules *rules, const Asset *asset) {
    for (Setting setting = 0; setting < SETTING_COUNT; setting++) {
        const Rule *rule = asset->decision->by[setting];
        const Pattern *builtin = setting == SETTING_DELIVERY ? asset->always_builtin : NULL;
        g_autofree char *reason =
            builtin ? g_strdup_printf("%s:%u, always-builtin %s", rules->name, builtin->clause.line,
                                      builtin->clause.text)
            : rule  ? g_strdup_printf("%s:%u, the rule for %s", rules->name, rule->lines[setting],
                                     *rule->path.text ? rule->path.text : ".")
                    : g_strdup("default");
        print_fact(rules_setting_name(setting),
                   rules_value_name(setting, builtin ? DELIVERY_BUILTIN : asset_setting(asset, setting)),
                   reason);
    }
}

static void print_assets(const char *name, const GPtrArray *assets) {
    for (guint i = 0; assets && i < MIN(assets->len, MOST_LISTED); i++)
        print_fact(i ? "" : name, ((Asset *)assets->pdata[i])->path, NULL);
    if (!assets || assets->len <= MOST_LISTED) return;
    g_autofree char *rest = g_strdup_printf("and %u more", assets->len - MOST_LISTED);
    print_fact("", rest, NULL);
}

static void print_references(const Inventory *inventory, const Asset *asset) {
    g_autofree char *chain = asset_chain(asset);
    if (asset->referrer) print_fact("pulled in by", chain, NULL);
    g_autoptr(GPtrArray) users = g_ptr_array_new();
    for (guint i = 0; i < inventory->assets->len; i++) {
        Asset *other = inventory->assets->pdata[i];
        if (other->targets && g_ptr_array_find(other->targets, asset, NULL)) g_ptr_array_add(users, other);
    }
    print_assets("used by", users);
    print_assets("uses", asset->targets);
}

// A path from the root, or else from the working directory.
static char *find_path(const Inventory *inventory, const char *given) {
    const char *root = inventory->rules->root;
    g_autofree char *clean = *given == '/' ? NULL : path_clean(given, NULL);
    if (clean && !faccessat(inventory->root_fd, *clean ? clean : ".", F_OK, AT_SYMLINK_NOFOLLOW))
        return g_steal_pointer(&clean);
    g_autofree char *resolved = path_resolve(given);
    return path_is_within(resolved, root) && !access(resolved, F_OK)
               ? path_clean(resolved + strlen(root), NULL)
               : NULL;
}

static bool explain(const Inventory *inventory, const char *given, GError **error) {
    g_autofree char *path = find_path(inventory, given);
    if (!path) return fail(error, ENOENT, "there is no %s under %s", given, inventory->rules->root);
    const Asset *asset = inventory_nearest(inventory, path);
    g_autofree char *verdict =
        asset->group ? g_strdup_printf("%s: packed in the bundle %s", path, asset->group->label)
        : asset->included
            ? g_strdup_printf("%s: a folder of the release", *path ? path : ".")
            : g_strdup_printf("%s: left out, since it is %s", path,
                              asset->left_out ? asset->left_out : "passive and no packed file refers to it");
    output_path("", verdict, "");
    print_settings(inventory->rules, asset);
    if (asset->group && asset->group->locale) print_fact("locale", asset->group->locale, NULL);
    print_references(inventory, asset);
    return true;
}

static bool run(const Invocation *invocation, GError **error) {
    const Settings *settings = invocation->settings;
    g_autoptr(Rules) rules = rules_load(settings->rules ? settings->rules : RULES_NAME, error);
    g_autoptr(Memo) memo = memo_new(NULL, NULL);
    g_autoptr(Plan) plan = rules ? plan_new(rules, &(PlanOptions){.memo = memo}, error) : NULL;
    for (int i = 0; plan && i < invocation->count; i++)
        if (!explain(plan->inventory, invocation->arguments[i], error)) return false;
    return plan;
}

const Command explain_command = {
    "explain",
    "PATH...",
    "Show the rules and references that decide how a file is packed",
    1,
    ANY_NUMBER,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
