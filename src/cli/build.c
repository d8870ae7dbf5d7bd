#include "base/log.h"
#include "base/path.h"
#include "build/produce.h"
#include "build/prune.h"
#include "build/report.h"
#include "bundle/profile.h"
#include "cli/output.h"
#include "cli/packing.h"

#include <stdio.h>

// Above that of `pack`, since a release is built once and downloaded many times.
#define DEFAULT_LEVEL 3

typedef struct {
    char *output, *key_file, *order, *report, *cache_dir;
    unsigned level, threads;
    bool prune, dry_run, no_cache;
} Settings;

#define AT(field) offsetof(Settings, field)

static const Option options[] = {
    {"output", 'o', OPTION_TEXT, AT(output), "OUT", "The folder to write the release to"},
    {"key-file", 0, OPTION_TEXT, AT(key_file), "FILE",
     "The key to encrypt with; $" KEY_FILE_VARIABLE " by default"},
    {"order", 0, OPTION_TEXT, AT(order), "PROFILE", "Lay each bundle out in the order of a recorded launch"},
    {"prune", 0, OPTION_FLAG, AT(prune), NULL, "Delete the bundles of earlier releases"},
    {"dry-run", 'n', OPTION_FLAG, AT(dry_run), NULL, "List the bundles and their files; write no release"},
    {"report", 0, OPTION_TEXT, AT(report), "FILE.html",
     "Write a page that shows what is in the release, and why"},
    {"level", 0, OPTION_NUMBER, AT(level), "N", "zstd's level, 1 to 19; 3 by default"},
    {"threads", 0, OPTION_NUMBER, AT(threads), "N", "Working threads; one for each processor by default"},
    {"cache-dir", 0, OPTION_TEXT, AT(cache_dir), "DIR",
     "Results of earlier builds; $XDG_CACHE_HOME/bundlefs by default"},
    {"no-cache", 0, OPTION_FLAG, AT(no_cache), NULL, "Read every file and run every command again"},
    {0},
};

static bool choose_key(const Settings *settings, const Rules *rules, KeyRing *keys, GError **error) {
    keys->count = 0;
    if (!rules->encrypts) {
        if (settings->key_file)
            log_warning("%s: no rule has `encrypt: true`, so the key is not used", rules->name);
        return true;
    }
    return key_ring_load(keys, settings->key_file ? (char *[]){settings->key_file, NULL} : NULL, error) &&
           (keys->count || settings->dry_run ||
            fail(error, ENOKEY,
                 "%s encrypts files, which needs --key-file or " KEY_FILE_VARIABLE
                 "; `bundlefs keygen` makes a key",
                 rules->name));
}

static Memo *open_memo(const Settings *settings, const Rules *rules, const DiskCache *cache, const Key *key) {
    if (!settings->output) return memo_new(NULL, NULL);
    g_autofree char *output = path_resolve(settings->output);
    g_autofree char *both = g_strconcat(rules->root, "\n", output, NULL);
    g_autofree char *name = g_compute_checksum_for_string(G_CHECKSUM_SHA256, both, -1);
    g_autofree char *path = disk_cache_path(cache, "builds", name);
    Memo *memo = memo_new(path, key);
    if (!settings->no_cache) memo_load(memo);
    return memo;
}

static Plan *make_plan(const Settings *settings, const Rules *rules, const DiskCache *cache, Memo *memo,
                       GError **error) {
    g_autoptr(GHashTable) order = settings->order ? profile_load_order(settings->order, error) : NULL;
    if (settings->order && !order) return NULL;
    const char *own_files[] = {settings->output, settings->key_file, settings->report, settings->order,
                               disk_cache_directory(cache)};
    g_autoptr(Plan) plan = plan_new(
        rules, &(PlanOptions){own_files, G_N_ELEMENTS(own_files), memo, order, settings->threads}, error);
    if (plan && !rules_check_encryption(rules, error)) return NULL;
    if (plan && plan->broken_references)
        return fail_null(error, ENOENT,
                         "broken references: %u; fix them, or mark their rule `optional: true`",
                         plan->broken_references);
    if (plan && !plan->groups->len)
        return fail_null(error, ENOENT, "%s: no file under %s is collected, so the release would be empty",
                         rules->name, rules->root);
    return g_steal_pointer(&plan);
}

static void print_plan(const Plan *plan) {
    for (guint i = 0; i < plan->groups->len; i++) {
        const Group *group = plan->groups->pdata[i];
        g_autofree char *size = text_format_size(group->size),
                        *locale = text_printable(group->locale ? group->locale : "");
        g_autofree char *facts =
            g_strdup_printf(" (%s%s%s%s, %s)", delivery_names[group->delivery],
                            group->encrypted ? ", encrypted" : "", *locale ? ", locale " : "", locale, size);
        output_path("", group->label, facts);
        for (guint j = 0; j < group->files->len; j++)
            output_path("  ", ((Asset *)group->files->pdata[j])->path, "");
    }
}

static void print_summary(const Settings *settings, const Plan *plan, unsigned written, unsigned stale) {
    uint64_t stored = 0;
    unsigned files = 0;
    for (guint i = 0; i < plan->groups->len; i++) {
        const Group *group = plan->groups->pdata[i];
        stored += group->stored_size;
        files += group->files->len;
    }
    g_autofree char *size = text_format_size(stored),
                    *path = g_build_filename(settings->output, MANIFEST_NAME, NULL);
    g_autofree char *facts =
        g_strdup_printf(": files: %u, bundles: %u (%u new), %s", files, plan->groups->len, written, size);
    output_path("", path, facts);
    if (stale)
        printf("files of earlier releases: %u %s\n", stale,
               settings->prune ? "removed" : "kept; --prune removes them");
}

static bool check_output(const Settings *settings, const Rules *rules, GError **error) {
    g_autofree char *output = settings->output ? path_resolve(settings->output) : NULL;
    return !output || strcmp(output, rules->root) != 0 ||
           fail(error, EUSAGE, "%s holds the assets; give the release a folder of its own", settings->output);
}

static bool run(const Invocation *invocation, GError **error) {
    const Settings *settings = invocation->settings;
    int level = settings->level ? (int)settings->level : DEFAULT_LEVEL;
    if (!settings->output && !settings->dry_run)
        return fail(error, EUSAGE, "name the release's folder with -o");
    if (!packing_check_level(settings->level, error)) return false;
    g_autoptr(Rules) rules = rules_load(invocation->count ? invocation->arguments[0] : RULES_NAME, error);
    KeyRing keys;
    if (!rules || !check_output(settings, rules, error) || !choose_key(settings, rules, &keys, error))
        return false;
    const Key *key = keys.count ? keys.keys : NULL;
    g_autoptr(DiskCache) cache = disk_cache_new(settings->cache_dir);
    g_autoptr(Memo) memo = open_memo(settings, rules, cache, key);
    g_autoptr(Plan) plan = make_plan(settings, rules, cache, memo, error);
    if (!plan) return false;
    if (settings->dry_run) {
        print_plan(plan);
        return !settings->report || report_write(plan, settings->report, error);
    }
    g_autoptr(Output) output = output_open(settings->output, error);
    if (!output) return false;
    unsigned written, stale;
    g_autoptr(Manifest) manifest =
        produce_release(plan,
                        &(ProduceOptions){output, memo, plan->encrypted ? key : NULL, level,
                                          settings->threads, invocation->progress},
                        &written, error);
    if (!manifest) return false;
    memo_save(memo);
    if (!prune_output(output, manifest, plan, settings->prune, &stale, error)) return false;
    print_summary(settings, plan, written, stale);
    return !settings->report || report_write(plan, settings->report, error);
}

const Command build_command = {
    "build",
    "[RULES | DIR] -o OUT",
    "Build a release from folder rules, by default those in " RULES_NAME,
    0,
    1,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
