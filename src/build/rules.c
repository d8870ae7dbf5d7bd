#include "build/rules.h"

#include "base/limits.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "base/whole.h"
#include "build/document.h"
#include "build/glob.h"
#include "build/spelling.h"
#include "bundle/manifest.h"

#include <string.h>

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

// The settings, in order, and then the path.
static const char *const rule_keys[] = {"pack",    "label",    "delivery", "encrypt",
                                        "locales", "template", "path",     NULL};
static const char *const pack_names[] = {"ignore", "collect", "passive", NULL};
static const char *const label_names[] = {
    "file-path", "file-name", "folder-path", "folder-name", "folder-path-except-big", "rule-path", NULL};
// NULL for a flag.
static const char *const *const value_names[SETTING_COUNT] = {pack_names, label_names, delivery_names};

const char *rules_setting_name(Setting setting) {
    return rule_keys[setting];
}

const char *rules_value_name(Setting setting, int value) {
    return value_names[setting] ? value_names[setting][value] : value ? "true" : "false";
}

static void rule_free(void *rule) {
    g_free(((Rule *)rule)->path.text);
    g_free(rule);
}

static void pattern_free(void *item) {
    Pattern *pattern = item;
    g_free(pattern->clause.text);
    g_clear_pointer(&pattern->glob, g_regex_unref);
    g_free(pattern);
}

static void rename_free(void *item) {
    Rename *rename = item;
    g_free(rename->from.text);
    g_free(rename->to);
    g_free(rename);
}

static void finder_free(void *item) {
    Finder *finder = item;
    g_ptr_array_unref(finder->in);
    g_clear_pointer(&finder->match, g_regex_unref);
    g_free(finder->path);
    g_strfreev(finder->command);
    g_strfreev(finder->depends);
    g_free(finder);
}

void rules_free(Rules *rules) {
    g_free(rules->name);
    g_free(rules->file);
    g_free(rules->folder);
    g_free(rules->root);
    g_ptr_array_unref(rules->rules);
    g_ptr_array_unref(rules->excludes);
    g_ptr_array_unref(rules->always_builtin);
    g_ptr_array_unref(rules->renames);
    g_ptr_array_unref(rules->finders);
    g_hash_table_unref(rules->by_path);
    g_hash_table_unref(rules->locale_folders);
    g_hash_table_unref(rules->template_folders);
    g_free(rules);
}

static char *with_slashes(const char *path) {
    return g_strdelimit(g_strdup(path), "\\", '/');
}

static bool read_clause(const Document *document, Value value, const char *what, Clause *clause,
                        GError **error) {
    const char *text = document_text(document, value, what, error);
    if (!text) return false;
    g_autofree char *path = with_slashes(text);
    *clause = (Clause){path_clean(path, error), document_line(value)};
    if (clause->text) return true;
    g_prefix_error(error, "'%s': ", text);
    return document_blame(document, value, error);
}

static void respell(const Rules *rules, Clause *clause) {
    g_autofree char *written = clause->text;
    clause->text = spelling_on_disk(rules->root, written);
}

// The absolute path of one that is written from the rules file's folder.
static char *locate(const Rules *rules, const char *text) {
    g_autofree char *written = with_slashes(text);
    const char *start = g_path_is_absolute(written) ? "/" : rules->folder;
    g_autofree char *relative = spelling_on_disk(start, written + strspn(written, "/"));
    g_autofree char *path = g_build_filename(start, relative, NULL);
    return path_resolve(path);
}

static bool read_patterns(Document *document, Value list, const Rules *rules, GPtrArray *patterns,
                          GError **error) {
    g_autoptr(GPtrArray) items = document_items(document, list);
    for (guint i = 0; i < items->len; i++) {
        Pattern *pattern = g_new0(Pattern, 1);
        g_ptr_array_add(patterns, pattern);
        if (!read_clause(document, items->pdata[i], "a pattern", &pattern->clause, error)) return false;
        respell(rules, &pattern->clause);
        if ((pattern->glob = glob_compile(pattern->clause.text, error))) continue;
        g_prefix_error(error, "'%s': ", pattern->clause.text);
        return document_blame(document, items->pdata[i], error);
    }
    return true;
}

static bool read_setting(const Document *document, Value value, Setting setting, Rule *rule, GError **error) {
    int found;
    if (value_names[setting]
            ? !document_word(document, value, rule_keys[setting], value_names[setting], &found, error)
            : !document_flag(document, value, rule_keys[setting], &found, error))
        return false;
    if (rule->lines[setting] && rule->values[setting] != found)
        return document_fail(document, value, error, "line %u sets another %s for the same path; keep one",
                             rule->lines[setting], rule_keys[setting]);
    rule->values[setting] = found;
    rule->lines[setting] = document_line(value);
    return true;
}

static bool read_rule(Document *document, Value value, Rules *rules, GError **error) {
    Value fields[SETTING_COUNT + 1] = {0};
    Clause path;
    if (!document_fields(document, value, "a rule", rule_keys, fields, error)) return false;
    if (!fields[SETTING_COUNT])
        return document_fail(document, value, error, "a rule needs a path; `.` is the root");
    if (!read_clause(document, fields[SETTING_COUNT], "path", &path, error)) return false;
    respell(rules, &path);
    Rule *rule = g_hash_table_lookup(rules->by_path, path.text);
    if (rule) {
        g_free(path.text);
    } else {
        rule = g_new0(Rule, 1);
        rule->path = path;
        g_ptr_array_add(rules->rules, rule);
        g_hash_table_insert(rules->by_path, path.text, rule);
    }
    for (Setting setting = 0; setting < SETTING_COUNT; setting++)
        if (fields[setting] && !read_setting(document, fields[setting], setting, rule, error)) return false;
    if (fields[SETTING_LOCALES])
        g_hash_table_insert(rules->locale_folders, rule->path.text,
                            rule->values[SETTING_LOCALES] ? rule : NULL);
    if (fields[SETTING_TEMPLATE])
        g_hash_table_insert(rules->template_folders, rule->path.text,
                            rule->values[SETTING_TEMPLATE] ? rule : NULL);
    rules->encrypts |= rule->values[SETTING_ENCRYPT];
    return true;
}

static bool read_renames(Document *document, Value value, Rules *rules, GError **error) {
    g_autoptr(GPtrArray) pairs = document_pairs(document, value, "rename", error);
    for (guint i = 0; pairs && i < pairs->len; i += 2) {
        Rename *rename = g_new0(Rename, 1);
        g_ptr_array_add(rules->renames, rename);
        Clause to;
        if (!read_clause(document, pairs->pdata[i], "rename", &rename->from, error) ||
            !read_clause(document, pairs->pdata[i + 1], "rename", &to, error))
            return false;
        rename->to = to.text;
    }
    return pairs;
}

static bool read_command(Document *document, Value value, Finder *finder, GError **error) {
    g_autoptr(GPtrArray) words = document_items(document, value);
    if (!words->len ||
        (value->type == YAML_SCALAR_NODE && strchr((const char *)value->data.scalar.value, ' ')))
        return document_fail(document, value, error,
                             "no shell runs a command; write it as [program, argument]");
    finder->command = g_new0(char *, words->len + 1);
    for (guint i = 0; i < words->len; i++)
        if (!(finder->command[i] = g_strdup(document_text(document, words->pdata[i], "an argument", error))))
            return false;
    return true;
}

static bool read_depends(Document *document, Value value, const Rules *rules, Finder *finder,
                         GError **error) {
    g_autoptr(GPtrArray) items = document_items(document, value);
    finder->depends = g_new0(char *, items->len + 1);
    for (guint i = 0; i < items->len; i++) {
        const char *text = document_text(document, items->pdata[i], "depends", error);
        if (!text) return false;
        if (!g_file_test(finder->depends[i] = locate(rules, text), G_FILE_TEST_EXISTS))
            return document_fail(document, items->pdata[i], error, "there is no %s", finder->depends[i]);
    }
    return true;
}

static bool read_match(const Document *document, Value match, Value path, Finder *finder, GError **error) {
    const char *text = document_text(document, match, "match", error);
    if (!text) return false;
    // On bytes, since assets need not be UTF-8.
    finder->match = g_regex_new(
        text, G_REGEX_RAW | G_REGEX_MULTILINE | G_REGEX_NEWLINE_ANYCRLF | G_REGEX_OPTIMIZE, 0, error);
    if (!finder->match) return document_blame(document, match, error);
    int groups = g_regex_get_capture_count(finder->match);
    finder->path = g_strdup(path ? document_text(document, path, "path", error) : groups ? "\\1" : "\\0");
    if (!finder->path) return false;
    if (!path) return true;
    if (!g_regex_check_replacement(finder->path, NULL, error)) return document_blame(document, path, error);
    for (const char *next = finder->path; *next; next++) {
        if (g_ascii_iscntrl(*next))
            return document_fail(document, path, error, "put this path in 'single quotes'");
        if (*next == '\\' && g_ascii_digit_value(*++next) > groups)
            return document_fail(document, path, error, "match has no group %c", *next);
    }
    return true;
}

static bool read_finder(Document *document, Value value, Rules *rules, GError **error) {
    enum { IN, MATCH, PATH, COMMAND, DEPENDS, UNESCAPE, OPTIONAL, COUNT };
    Value fields[COUNT] = {0};
    if (!document_fields(document, value, "a reference",
                         WORDS("in", "match", "path", "command", "depends", "unescape", "optional"), fields,
                         error))
        return false;
    if (!fields[IN] || !fields[MATCH] == !fields[COMMAND] || (fields[PATH] && fields[COMMAND]))
        return document_fail(document, value, error,
                             "a reference needs `in`, and either `match` and `path`, or `command`");
    if (fields[DEPENDS] && !fields[COMMAND])
        return document_fail(document, fields[DEPENDS], error, "only a `command` has `depends`");
    Finder *finder = g_new(Finder, 1);
    *finder = (Finder){g_ptr_array_new_with_free_func(pattern_free), .line = document_line(value)};
    g_ptr_array_add(rules->finders, finder);
    int word = 0;
    if (fields[OPTIONAL] && !document_flag(document, fields[OPTIONAL], "optional", &word, error))
        return false;
    finder->optional = word;
    g_autoptr(GPtrArray) escapes = document_items(document, fields[UNESCAPE]);
    for (guint i = 0; i < escapes->len; i++) {
        if (!document_word(document, escapes->pdata[i], "unescape", WORDS("json", "xml", "url", "module"),
                           &word, error))
            return false;
        finder->unescape[word] = true;
    }
    return read_patterns(document, fields[IN], rules, finder->in, error) &&
           read_depends(document, fields[DEPENDS], rules, finder, error) &&
           (fields[COMMAND] ? read_command(document, fields[COMMAND], finder, error)
                            : read_match(document, fields[MATCH], fields[PATH], finder, error));
}

static bool read_each(Document *document, Value list, bool (*read)(Document *, Value, Rules *, GError **),
                      Rules *rules, GError **error) {
    g_autoptr(GPtrArray) items = document_items(document, list);
    for (guint i = 0; i < items->len; i++)
        if (!read(document, items->pdata[i], rules, error)) return false;
    return true;
}

static bool read_root(const Document *document, Value value, Rules *rules, GError **error) {
    const char *text = value ? document_text(document, value, "root", error) : ".";
    if (!text) return false;
    rules->root = locate(rules, text);
    return !value || g_file_test(rules->root, G_FILE_TEST_IS_DIR) ||
           document_fail(document, value, error, "the root %s is not a folder", rules->root);
}

static bool read_size(const Document *document, Value value, uint64_t *size, GError **error) {
    const char *text = document_text(document, value, "big-file", error);
    return text && (text_parse_size(text, size, error) || document_blame(document, value, error));
}

static bool parse(Rules *rules, const char *text, size_t length, GError **error) {
    enum { ROOT, BIG_FILE, EXCLUDE, ALWAYS_BUILTIN, RENAME, RULES, REFERENCES, COUNT };
    Value fields[COUNT] = {0};
    g_auto(Document) document = {0};
    return document_parse(&document, rules->name, text, length, error) &&
           document_fields(
               &document, yaml_document_get_root_node(&document.yaml), "a rules file",
               WORDS("root", "big-file", "exclude", "always-builtin", "rename", "rules", "references"),
               fields, error) &&
           read_root(&document, fields[ROOT], rules, error) &&
           (!fields[BIG_FILE] || read_size(&document, fields[BIG_FILE], &rules->big_file, error)) &&
           read_patterns(&document, fields[EXCLUDE], rules, rules->excludes, error) &&
           read_patterns(&document, fields[ALWAYS_BUILTIN], rules, rules->always_builtin, error) &&
           read_renames(&document, fields[RENAME], rules, error) &&
           read_each(&document, fields[RULES], read_rule, rules, error) &&
           read_each(&document, fields[REFERENCES], read_finder, rules, error);
}

Rules *rules_load(const char *path, GError **error) {
    bool is_folder = g_file_test(path, G_FILE_TEST_IS_DIR);
    g_autofree char *folder = is_folder ? g_strdup(path) : g_path_get_dirname(path);
    g_autoptr(Rules) rules = g_new(Rules, 1);
    *rules = (Rules){.name = is_folder ? g_build_filename(path, RULES_NAME, NULL) : g_strdup(path),
                     .folder = path_resolve(folder),
                     .big_file = MIB,
                     .rules = g_ptr_array_new_with_free_func(rule_free),
                     .excludes = g_ptr_array_new_with_free_func(pattern_free),
                     .always_builtin = g_ptr_array_new_with_free_func(pattern_free),
                     .renames = g_ptr_array_new_with_free_func(rename_free),
                     .finders = g_ptr_array_new_with_free_func(finder_free),
                     .by_path = g_hash_table_new(g_str_hash, g_str_equal),
                     .locale_folders = g_hash_table_new(g_str_hash, g_str_equal),
                     .template_folders = g_hash_table_new(g_str_hash, g_str_equal)};
    if (is_folder && !g_file_test(rules->name, G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK)) {
        g_free(rules->name);
        rules->name = g_strdup("default rules");
        return parse(rules, rules_starter, strlen(rules_starter), error) ? g_steal_pointer(&rules) : NULL;
    }
    if (!g_file_test(rules->name, G_FILE_TEST_EXISTS))
        return fail_null(error, ENOENT,
                         "there is no %s; name a folder or a rules file, or run `bundlefs init`",
                         rules->name);
    rules->file = path_resolve(rules->name);
    g_autoptr(GString) text = whole_file(AT_FDCWD, rules->name, LIMIT_RULES, error);
    if (!text) return fail_within_null(error, "%s: ", rules->name);
    return parse(rules, text->str, text->len, error) ? g_steal_pointer(&rules) : NULL;
}

const Pattern *rules_match(const GPtrArray *patterns, const char *path) {
    const Pattern *first = NULL;
    for (guint i = 0; i < patterns->len; i++) {
        Pattern *pattern = patterns->pdata[i];
        if ((first && pattern->clause.used) || !glob_matches(pattern->glob, path)) continue;
        pattern->clause.used = true;
        if (!first) first = pattern;
    }
    return first;
}

// Each item starts with its Clause. A pattern such as **/*.psd is a precaution, and may match nothing.
static void report_unused(const Rules *rules, const GPtrArray *items, const char *what) {
    for (guint i = 0; i < items->len; i++) {
        const Clause *clause = items->pdata[i];
        if (clause->used || (items == rules->excludes && g_str_has_prefix(clause->text, "**/"))) continue;
        const char *hint =
            items == rules->rules && strpbrk(clause->text, "*?") ? "; a rule's path is not a pattern"
            : *clause->text == '*' && clause->text[1] != '*'     ? "; start it with **/ for any folder"
                                                                 : "";
        log_warning("%s:%u: %s '%s' matches nothing%s", rules->name, clause->line, what, clause->text, hint);
    }
}

void rules_report_unused(const Rules *rules) {
    report_unused(rules, rules->excludes, "the exclude pattern");
    report_unused(rules, rules->always_builtin, "the always-builtin pattern");
    report_unused(rules, rules->renames, "the rename of");
    report_unused(rules, rules->rules, "the rule for");
    for (guint i = 0; i < rules->finders->len; i++) {
        const Finder *finder = rules->finders->pdata[i];
        report_unused(rules, finder->in, "the references' pattern");
        if (finder->match && finder->searched && !finder->found && !finder->optional)
            log_warning("%s:%u: match finds nothing in any file", rules->name, finder->line);
    }
}

bool rules_check_encryption(const Rules *rules, GError **error) {
    for (guint i = 0; i < rules->rules->len; i++) {
        const Rule *rule = rules->rules->pdata[i];
        if (!rule->path.used && rule->values[SETTING_ENCRYPT])
            return fail(error, ENOENT,
                        "%s:%u: there is no '%s' to encrypt, so its files might go out in clear; fix or "
                        "remove the rule",
                        rules->name, rule->path.line, rule->path.text);
    }
    return true;
}
