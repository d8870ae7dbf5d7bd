// A rules file. docs/releases.md describes it.
#pragma once

#include "build/memo.h"

#include <stdint.h>

#define RULES_NAME "bundlefs.yaml"

typedef enum {
    SETTING_PACK,
    SETTING_LABEL,
    SETTING_DELIVERY,
    SETTING_ENCRYPT,
    SETTING_LOCALES,
    SETTING_TEMPLATE,
    SETTING_COUNT,
} Setting;

// The first value of each setting is its default.
typedef enum { PACK_IGNORE, PACK_COLLECT, PACK_PASSIVE } Pack;
typedef enum {
    LABEL_FILE_PATH,
    LABEL_FILE_NAME,
    LABEL_FOLDER_PATH,
    LABEL_FOLDER_NAME,
    LABEL_FOLDER_PATH_EXCEPT_BIG,
    LABEL_RULE_PATH,
} Label;
typedef enum { UNESCAPE_JSON, UNESCAPE_XML, UNESCAPE_URL, UNESCAPE_MODULE, UNESCAPE_COUNT } Unescape;

// Where something is written in the file.
typedef struct {
    char *text; // a clean path or pattern
    unsigned line;
    bool used; // set once it has matched something
} Clause;

// All that is said about one path.
typedef struct {
    Clause path;
    int values[SETTING_COUNT];
    unsigned lines[SETTING_COUNT]; // 0 for a setting that it leaves alone
} Rule;

typedef struct {
    Clause clause;
    GRegex *glob;
} Pattern;

typedef struct {
    Clause from;
    char *to;
} Rename;

// How to find the references in some files: with `match` and `path`, or else with `command`.
typedef struct {
    GPtrArray *in; // of Pattern
    GRegex *match;
    char *path, **command;
    char **depends; // absolute paths of what else the command reads
    bool unescape[UNESCAPE_COUNT], optional;
    unsigned line;
    MemoKey version;      // of all that its results depend on, but for the file searched
    bool searched, found; // set once it has been given a file, and once it has found a path
} Finder;

typedef struct {
    char *name;          // for messages
    char *file;          // absolute; NULL for the defaults
    char *folder, *root; // absolute
    uint64_t big_file;
    GPtrArray *rules, *excludes, *always_builtin, *renames, *finders;
    GHashTable *by_path;                           // of Rule
    GHashTable *locale_folders, *template_folders; // as locale_of takes them
    bool encrypts;
} Rules;

// What `init` writes, and what applies to a folder without a rules file.
extern const char rules_starter[];

// `path` is a rules file, or a folder that may have one.
Rules *rules_load(const char *path, GError **error);
void rules_free(Rules *rules);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rules, rules_free)

const char *rules_setting_name(Setting setting);
const char *rules_value_name(Setting setting, int value);
// The first of some Patterns that matches, or NULL. Marks all that match as used.
const Pattern *rules_match(const GPtrArray *patterns, const char *path);
// Warns of each clause that matched nothing.
void rules_report_unused(const Rules *rules);
// Fails if a rule that encrypts matched nothing.
bool rules_check_encryption(const Rules *rules, GError **error);
