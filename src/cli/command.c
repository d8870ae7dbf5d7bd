#include "cli/command.h"

#include "base/log.h"
#include "base/text.h"
#include "cli/sources.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FIRST_LONG_CODE 256
#define HELP_COLUMN 28

typedef struct {
    char *progress, *log_level, **option_lists;
    bool help;
} CommonSettings;

static const Option common_options[] = {
    {"progress", 0, OPTION_TEXT, offsetof(CommonSettings, progress), "STYLE",
     "bar, json or none; a bar on a terminal"},
    {"log-level", 0, OPTION_TEXT, offsetof(CommonSettings, log_level), "LEVEL",
     "error, warning, notice (the default) or debug"},
    {"help", 'h', OPTION_FLAG, offsetof(CommonSettings, help), NULL, "Show this help"},
    {0},
};

static const Option list_options[] = {
    {"options", 'o', OPTION_LIST, offsetof(CommonSettings, option_lists), "NAME[=VALUE],...",
     "Any of the options above, as in fstab"},
    {0},
};

// An option, and where its value goes.
typedef struct {
    const Option *option;
    void *target;
} Binding;

static void bind_options(GArray *bindings, const Option *options, void *settings) {
    for (; options && options->name; options++)
        g_array_append_vals(bindings, &(Binding){options, (char *)settings + options->offset}, 1);
}

static void binding_clear(void *item) {
    const Binding *binding = item;
    if (binding->option->kind == OPTION_TEXT) g_free(*(char **)binding->target);
    if (binding->option->kind == OPTION_LIST) g_strfreev(*(char ***)binding->target);
}

static void append_to_list(char ***list, const char *value) {
    guint length = *list ? g_strv_length(*list) : 0;
    *list = g_renew(char *, *list, length + 2);
    (*list)[length] = g_strdup(value);
    (*list)[length + 1] = NULL;
}

static bool assign(const Binding *binding, const char *value, GError **error) {
    const Option *option = binding->option;
    g_autoptr(GError) cause = NULL;
    guint64 number = 0;
    if ((option->kind == OPTION_FLAG) != !value || (value && !*value))
        return fail(error, EUSAGE, "--%s %s", option->name,
                    option->kind == OPTION_FLAG ? "takes no value" : "needs a value");
    switch (option->kind) {
    case OPTION_FLAG: *(bool *)binding->target = true; break;
    case OPTION_TEXT:
        g_free(*(char **)binding->target);
        *(char **)binding->target = g_strdup(value);
        break;
    case OPTION_LIST: append_to_list(binding->target, value); break;
    case OPTION_SIZE:
        if (text_parse_size(value, binding->target, &cause) && !*(uint64_t *)binding->target)
            return fail(error, EUSAGE, "--%s must be more than 0", option->name);
        break;
    case OPTION_NUMBER:
        if (!g_ascii_string_to_unsigned(value, 10, 0, G_MAXINT, &number, NULL))
            return fail(error, EUSAGE, "--%s: '%s' is not a whole number", option->name, value);
        *(unsigned *)binding->target = (unsigned)number;
        break;
    }
    return !cause || fail(error, EUSAGE, "--%s: %s", option->name, cause->message);
}

static const Binding *find_binding(const GArray *bindings, const char *name) {
    for (guint i = 0; i < bindings->len; i++) {
        const Binding *binding = &g_array_index(bindings, Binding, i);
        if (!strcmp(binding->option->name, name) && binding->option != list_options) return binding;
    }
    return NULL;
}

// What mount(8) passes on from any line of fstab. A mount is always nosuid, nodev and noatime.
static bool is_generic_option(const char *name) {
    static const char *const generic[] = {"",
                                          "defaults",
                                          "ro",
                                          "rw",
                                          "auto",
                                          "noauto",
                                          "nofail",
                                          "-netdev",
                                          "exec",
                                          "suid",
                                          "nosuid",
                                          "dev",
                                          "nodev",
                                          "atime",
                                          "noatime",
                                          "diratime",
                                          "nodiratime",
                                          "relatime",
                                          "norelatime",
                                          "strictatime",
                                          "lazytime",
                                          "async",
                                          "user",
                                          "users",
                                          "nouser",
                                          "owner",
                                          "group",
                                          "comment",
                                          "default-permissions",
                                          NULL};
    return g_strv_contains(generic, name) || g_str_has_prefix(name, "x-");
}

// As in fstab, double quotes keep the commas in a value.
static char **split_lists(char **lists) {
    g_autoptr(GStrvBuilder) items = g_strv_builder_new();
    for (; *lists; lists++) {
        g_autoptr(GString) item = g_string_new("");
        bool quoted = false;
        for (const char *next = *lists; *next; next++) {
            if (*next == '"' && (quoted || (next > *lists && next[-1] == '=' && strchr(next + 1, '"')))) {
                quoted = !quoted;
            } else if (*next == ',' && !quoted) {
                g_strv_builder_add(items, item->str);
                g_string_truncate(item, 0);
            } else {
                g_string_append_c(item, *next);
            }
        }
        g_strv_builder_add(items, item->str);
    }
    return g_strv_builder_end(items);
}

static bool assign_lists(const GArray *bindings, char **lists, GError **error) {
    g_auto(GStrv) items = split_lists(lists);
    for (char **item = items; *item; item++) {
        char *equals = strchr(*item, '=');
        if (equals) *equals = 0;
        g_autofree char *name = g_strdelimit(g_strdup(*item), "_", '-');
        const Binding *found = find_binding(bindings, name);
        if (!found && !is_generic_option(name))
            return fail(error, EUSAGE,
                        "unknown option '%s' in -o; a value with commas needs \"double quotes\"", *item);
        if (found && !assign(found, equals ? equals + 1 : NULL, error)) return false;
    }
    const Binding *loose = find_binding(bindings, "loose");
    return !(g_strv_contains((const char *const *)items, "ro") && loose && *(char **)loose->target) ||
           fail(error, EUSAGE,
                "a mount with a loose directory is writable; for ro, give that directory as a source");
}

// An unset shell variable must not stand for the current directory.
static bool has_empty_argument(char **argv) {
    while (*argv && **argv && strcmp(*argv, "--") != 0) argv++;
    return *argv && !**argv;
}

static bool parse(const GArray *bindings, int argc, char **argv, GError **error) {
    g_autofree struct option *long_options = g_new0(struct option, bindings->len + 1);
    g_autoptr(GString) letters = g_string_new(":");
    for (guint i = 0; i < bindings->len; i++) {
        const Option *option = g_array_index(bindings, Binding, i).option;
        int takes = option->kind == OPTION_FLAG ? no_argument : required_argument;
        long_options[i] = (struct option){option->name, takes, NULL,
                                          option->letter ? option->letter : FIRST_LONG_CODE + (int)i};
        if (option->letter) g_string_append_printf(letters, "%c%s", option->letter, takes ? ":" : "");
    }
    for (int code; (code = getopt_long(argc, argv, letters->str, long_options, NULL)) != -1;) {
        if (code == ':') return fail(error, EUSAGE, "%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt && optopt < FIRST_LONG_CODE && !g_str_has_prefix(argv[optind - 1], "--"))
            return fail(error, EUSAGE, "unknown option -%c", optopt);
        if (code == '?') return fail(error, EUSAGE, "unknown option %s", argv[optind - 1]);
        for (guint i = 0; i < bindings->len; i++)
            if (long_options[i].val == code &&
                !assign(&g_array_index(bindings, Binding, i), long_options[i].has_arg ? optarg : NULL, error))
                return false;
    }
    return true;
}

static void print_help(const Command *command, const GArray *bindings) {
    printf("Usage: bundlefs %s [OPTION]... %s\n\n%s.\n\nOptions:\n", command->name, command->usage,
           command->summary);
    for (guint i = 0; i < bindings->len; i++) {
        const Option *option = g_array_index(bindings, Binding, i).option;
        g_autofree char *letter = option->letter ? g_strdup_printf("-%c, ", option->letter) : g_strdup("");
        g_autofree char *names =
            g_strdup_printf("%s--%s %s", letter, option->name, option->value ? option->value : "");
        printf("  %-*s  %s\n", HELP_COLUMN, names, option->help);
    }
}

static bool choose_progress(const char *name, ProgressStyle *style, GError **error) {
    static const char *const names[] = {
        [PROGRESS_NONE] = "none", [PROGRESS_BAR] = "bar", [PROGRESS_JSON] = "json"};
    if (!name) name = names[isatty(STDERR_FILENO) ? PROGRESS_BAR : PROGRESS_NONE];
    for (*style = 0; *style < G_N_ELEMENTS(names); ++*style)
        if (!g_ascii_strcasecmp(name, names[*style])) return true;
    return fail(error, EUSAGE, "--progress is bar, json or none, not '%s'", name);
}

static bool choose_log_level(const char *name, GError **error) {
    static const char *const names[] = {[LOG_ERR] = "error",
                                        [LOG_WARNING] = "warning",
                                        [LOG_NOTICE] = "notice",
                                        [LOG_INFO] = "info",
                                        [LOG_DEBUG] = "debug"};
    for (int priority = LOG_ERR; name && priority <= LOG_DEBUG; priority++) {
        if (g_ascii_strcasecmp(name, names[priority]) != 0) continue;
        log_set_threshold(priority);
        return true;
    }
    return !name || fail(error, EUSAGE, "--log-level is error, warning, notice or debug, not '%s'", name);
}

static char **split_off_command(int *argc, char **argv) {
    for (int i = 1; i + 1 < *argc; i++) {
        if (strcmp(argv[i], "--") != 0) continue;
        argv[ *argc = i] = NULL;
        return argv + i + 1;
    }
    return NULL;
}

static bool run(const Command *command, int argc, char **argv, GError **error) {
    g_autofree void *settings = g_malloc0(command->settings_size);
    Invocation invocation = {.settings = settings};
    CommonSettings common = {0};
    g_autoptr(GArray) bindings = g_array_new(false, false, sizeof(Binding));
    g_array_set_clear_func(bindings, binding_clear);
    bind_options(bindings, command->shared_options, settings);
    bind_options(bindings, command->options, settings);
    bind_options(bindings, command->takes_sources ? source_options : NULL, &invocation.sources);
    bind_options(bindings, command->takes_option_list ? list_options : NULL, &common);
    bind_options(bindings, common_options, &common);
    if (command->takes_command) invocation.command = split_off_command(&argc, argv);
    bool has_empty = has_empty_argument(argv); // before getopt reorders them
    if (!parse(bindings, argc, argv, error)) return false;
    if (has_empty) return fail(error, EUSAGE, "an argument is empty");
    if (common.option_lists && !assign_lists(bindings, common.option_lists, error)) return false;
    if (common.help) {
        print_help(command, bindings);
        return true;
    }
    invocation.arguments = argv + optind;
    invocation.count = argc - optind;
    if (invocation.count < command->fewest_arguments || invocation.count > command->most_arguments ||
        (command->takes_command && !invocation.command))
        return fail(error, EUSAGE, "usage: bundlefs %s %s", command->name, command->usage);
    return choose_log_level(common.log_level, error) &&
           choose_progress(common.progress, &invocation.progress, error) && command->run(&invocation, error);
}

int command_main(const Command *command, int argc, char **argv) {
    g_autoptr(GError) error = NULL;
    if (run(command, argc, argv, &error) &&
        ((!fflush(stdout) && !ferror(stdout)) || fail_errno(&error, "cannot write the output")))
        return 0;
    if (error_code(error) != EREPORTED) log_error("%s", error->message);
    if (error_code(error) != EUSAGE) return 1;
    log_note("try `bundlefs %s --help`", command->name);
    return 2;
}
