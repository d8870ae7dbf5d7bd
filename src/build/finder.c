#include "build/finder.h"

#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "base/whole.h"
#include "bundle/folder.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

typedef struct {
    const Inventory *inventory;
    const Finder *finder;
    const Asset *asset;
    char *stem, *folder; // $A and $0 in a template, or NULL
    GHashTable *seen;
    GPtrArray *paths;
} Search;

static void name_template(Search *search) {
    const Asset *asset = search->asset;
    const Rule *rule = asset->decision->by[SETTING_TEMPLATE];
    if (!asset_setting(asset, SETTING_TEMPLATE) || !path_is_within(asset->parent->path, rule->path.text))
        return;
    g_autofree char *bare = path_without_extension(path_name(asset->path));
    search->folder = path_clean(asset->parent->path + strlen(rule->path.text), NULL);
    search->stem = path_join(search->folder, bare);
}

// Takes `text` over. Returns it as the finder sees it: without a byte-order mark, and expanded.
static GString *prepare(const Search *search, GString *taken, GError **error) {
    g_autoptr(GString) text = taken;
    if (!text) return NULL;
    whole_to_utf8(text);
    if (!search->stem) return g_steal_pointer(&text);
    g_autoptr(GString) expanded = g_string_sized_new(text->len);
    for (const char *next = text->str; next < text->str + text->len; next++) {
        if (*next == '$' && (next[1] == 'A' || next[1] == '0'))
            g_string_append(expanded, *++next == 'A' ? search->stem : search->folder);
        else
            g_string_append_c(expanded, *next);
        if (expanded->len > LIMIT_SCANNED) return fail_null(error, EFBIG, "it expands to more than 256 MiB");
    }
    return g_steal_pointer(&expanded);
}

static char *unescape_json(const char *text) {
    g_autofree char *quoted = g_strdup_printf("\"%s\"", text);
    g_autoptr(json_t) string = json_loads(quoted, JSON_DECODE_ANY, NULL);
    return g_strdup(json_string_value(string));
}

static void keep_text(GMarkupParseContext *parser, const char *text, gsize length, void *result,
                      GError **error) {
    (void)parser, (void)error;
    g_string_append_len(result, text, (gssize)length);
}

static char *unescape_xml(const char *text) {
    g_autofree char *element = g_strdup_printf("<a>%s</a>", text);
    GString *result = g_string_new("");
    static const GMarkupParser handlers = {.text = keep_text};
    g_autoptr(GMarkupParseContext) parser = g_markup_parse_context_new(&handlers, 0, result, NULL);
    bool parsed = g_markup_parse_context_parse(parser, element, -1, NULL);
    return g_string_free(result, !parsed);
}

static char *unescape_url(const char *text) {
    return g_uri_unescape_string(text, NULL);
}

// "ui.menu.lua" is ui/menu.lua.
static char *unescape_module(const char *text) {
    char *path = g_strdup(text), *extension = strrchr(path, '.');
    for (char *next = path + strspn(path, "./"); extension && next < extension; next++)
        if (*next == '.') *next = '/';
    return path;
}

// Text that is not validly escaped, such as "100%.png", stands as it is.
static void add_path(Search *search, const char *written) {
    static char *(*const unescapers[UNESCAPE_COUNT])(const char *) = {unescape_json, unescape_xml,
                                                                      unescape_url, unescape_module};
    g_autofree char *path = g_strdup(written);
    for (Unescape kind = 0; kind < UNESCAPE_COUNT; kind++) {
        char *plain = search->finder->unescape[kind] ? unescapers[kind](path) : NULL;
        if (!plain) continue;
        g_free(path);
        path = plain;
    }
    if (!*path || g_hash_table_contains(search->seen, path)) return;
    g_hash_table_add(search->seen, path);
    g_ptr_array_add(search->paths, g_steal_pointer(&path));
}

static bool search_by_match(Search *search, GError **error) {
    g_autoptr(GString) text = prepare(
        search, whole_file(search->inventory->root_fd, search->asset->path, LIMIT_SCANNED, error), error);
    if (!text) return false;
    g_autoptr(GMatchInfo) match = NULL;
    GError *cause = NULL;
    g_regex_match_full(search->finder->match, text->str, (gssize)text->len, 0, 0, &match, &cause);
    while (!cause && g_match_info_matches(match)) {
        g_autofree char *path = g_match_info_expand_references(match, search->finder->path, &cause);
        if (!path) break;
        add_path(search, path);
        g_match_info_next(match, &cause);
    }
    if (cause) g_propagate_error(error, cause);
    return !cause;
}

static GString *run_command(const Search *search, GError **error) {
    const Rules *rules = search->inventory->rules;
    g_autofree char *file = g_build_filename(rules->root, search->asset->path, NULL);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)search->finder->command);
    g_strv_builder_add(builder, file);
    g_auto(GStrv) arguments = g_strv_builder_end(builder);
    g_auto(Fd) output = -1;
    GPid child;
    if (!g_spawn_async_with_pipes(rules->folder, arguments, NULL,
                                  G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &child, NULL,
                                  &output, NULL, error))
        return NULL;
    g_autoptr(GString) text = whole_stream(output, LIMIT_SCANNED, error);
    if (!text) kill(child, SIGKILL);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    if (!text) return fail_within_null(error, "the output of %s: ", arguments[0]);
    if (WIFSIGNALED(status))
        return fail_null(error, EIO, "%s was killed by signal %d", arguments[0], WTERMSIG(status));
    if (status) return fail_null(error, EIO, "%s exited with status %d", arguments[0], WEXITSTATUS(status));
    return g_steal_pointer(&text);
}

static bool search_by_command(Search *search, GError **error) {
    g_autoptr(GString) text = prepare(search, run_command(search, error), error);
    if (!text) return false;
    char *rest;
    g_string_append_c(text, '\n');
    for (size_t i = 0; i < text->len; i++)
        if (!text->str[i]) text->str[i] = '\n';
    for (char *line = strtok_r(text->str, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest))
        add_path(search, line);
    return true;
}

static bool is_not_folder(void *context G_GNUC_UNUSED, const FolderEntry *entry) {
    return !S_ISDIR(entry->type);
}

// Running a script, or version control, writes in these.
static bool is_not_scratch(void *context G_GNUC_UNUSED, const FolderEntry *entry) {
    const char *name = path_name(entry->path);
    return !S_ISDIR(entry->type) || (strcmp(name, "__pycache__") != 0 && strcmp(name, ".git") != 0);
}

// A file, or the files in a folder that `keep` lets through.
static void note_files(GString *facts, const char *path, FolderFilter keep) {
    g_auto(Fd) fd = open(path, O_PATH | O_CLOEXEC);
    struct stat status;
    if (!fstat(fd, &status) && !S_ISDIR(status.st_mode)) memo_note_version(facts, &status);
    g_autoptr(GPtrArray) entries = folder_list(fd, keep, NULL, NULL);
    for (guint i = 0; entries && i < entries->len; i++) {
        const FolderEntry *entry = entries->pdata[i];
        memo_note_text(facts, entry->path);
        if (!fstatat(fd, entry->path, &status, 0) && !S_ISDIR(status.st_mode))
            memo_note_version(facts, &status);
    }
}

// A script's modules mostly lie beside it or below. But below the project's top lie the assets and the
// release.
static void note_modules(GString *facts, const char *script, const Rules *rules) {
    g_autofree char *folder = g_path_get_dirname(script);
    bool is_top = path_is_within(rules->folder, folder) || path_is_within(rules->root, folder);
    note_files(facts, folder, is_top ? is_not_folder : is_not_scratch);
}

void finder_prepare(Finder *finder, const Rules *rules) {
    g_autoptr(GString) facts = g_string_new_len((const char *)finder->unescape, sizeof finder->unescape);
    memo_note_text(facts, finder->match ? g_regex_get_pattern(finder->match) : NULL);
    memo_note_text(facts, finder->path);
    // A command's result depends on the program, and on any script that it is given.
    for (char **word = finder->command; word && *word; word++) {
        g_autofree char *path = word == finder->command && !strchr(*word, '/')
                                    ? g_find_program_in_path(*word)
                                    : g_canonicalize_filename(*word, rules->folder);
        struct stat status;
        memo_note_text(facts, *word);
        if (!path || stat(path, &status) || !S_ISREG(status.st_mode)) continue;
        memo_note_version(facts, &status);
        if (path_is_within(path, rules->folder) || g_str_has_prefix(*word, "../"))
            note_modules(facts, path, rules);
    }
    for (char **path = finder->depends; *path; path++) note_files(facts, *path, is_not_scratch);
    finder->version = memo_key(facts);
}

static MemoKey key_of(const Search *search) {
    g_autoptr(GString) facts = g_string_new_len((const char *)&search->finder->version, sizeof(MemoKey));
    memo_note_text(facts, search->stem);
    memo_note_text(facts, search->asset->path);
    memo_note_version(facts, &search->asset->status);
    return memo_key(facts);
}

GVariant *finder_search(const Inventory *inventory, const Finder *finder, const Asset *asset, Memo *memo,
                        GError **error) {
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    Search search = {inventory, finder, asset, .seen = seen, .paths = paths};
    name_template(&search);
    MemoKey key = key_of(&search);
    GVariant *found = memo_get(memo, key, "aay");
    if (!found && (finder->match ? search_by_match : search_by_command)(&search, error))
        found = memo_put(memo, key,
                         g_variant_new_bytestring_array((const char *const *)paths->pdata, paths->len));
    g_free(search.stem);
    g_free(search.folder);
    return found ? found
                 : fail_within_null(error, "%s:%u: finding the references in %s: ", inventory->rules->name,
                                    finder->line, asset->path);
}
