#include "cli/mounting.h"

#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/process.h"
#include "cli/sources.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#define AT(field) offsetof(MountSettings, field)
#define INHERITED_PREFIX "/dev/fd/"

const Option mount_options[] = {
    {"loose", 0, OPTION_TEXT, AT(loose), "DIR",
     "The writable top layer, created if missing; read-only without"},
    {"layer", 0, OPTION_LIST, AT(layers), "SOURCE",
     "One more source on top of the others, for fstab; repeatable"},
    {"template", 0, OPTION_LIST, AT(templates), "DIR",
     "Expand NAME|ARG|... under this folder of the mount; repeatable"},
    {"record", 0, OPTION_TEXT, AT(record), "FILE", "Write a profile of what programs look up and read"},
    {"preload", 0, OPTION_TEXT, AT(preload), "FILE",
     "Download and cache what a profile names, in the background"},
    {"allow-other", 0, OPTION_FLAG, AT(allow_other), NULL, "Let other users in, as far as the modes allow"},
    {"noexec", 0, OPTION_FLAG, AT(noexec), NULL, "Let no program run from the mount"},
    {"real-opens", 0, OPTION_FLAG, AT(real_opens), NULL,
     "Answer each open, for sandboxes that need it; slower"},
    {"no-polling", 0, OPTION_FLAG, AT(no_polling), NULL, "Sleep between requests"},
    {"no-warming", 0, OPTION_FLAG, AT(no_warming), NULL,
     "Read nothing ahead of a program that loads many files"},
    {0},
};

static char **clean_paths(char **paths, GError **error) {
    g_autoptr(GStrvBuilder) clean = g_strv_builder_new();
    for (; paths && *paths; paths++) {
        g_autofree char *path = path_clean(*paths, error);
        if (!path) return fail_within_null(error, "--template %s: ", *paths);
        g_strv_builder_add(clean, path);
    }
    return g_strv_builder_end(clean);
}

char **mounting_sources(const Invocation *invocation) {
    g_autoptr(GStrvBuilder) sources = g_strv_builder_new();
    for (int i = 0; i + 1 < invocation->count; i++) g_strv_builder_add(sources, invocation->arguments[i]);
    for (char **layer = ((MountSettings *)invocation->settings)->layers; layer && *layer; layer++)
        g_strv_builder_add(sources, *layer);
    return g_strv_builder_end(sources);
}

bool mounting_configure(const Invocation *invocation, MountOptions *mount, GError **error) {
    const MountSettings *settings = invocation->settings;
    const char *point = invocation->arguments[invocation->count - 1];
    guint64 fd = 0;
    bool inherited = g_str_has_prefix(point, INHERITED_PREFIX) &&
                     g_ascii_string_to_unsigned(point + strlen(INHERITED_PREFIX), 10, STDERR_FILENO + 1,
                                                G_MAXINT, &fd, NULL);
    *mount = (MountOptions){
        .mountpoint = inherited ? g_strdup(point) : path_resolve(point),
        .inherited_fd = (int)fd,
        .loose = settings->loose ? path_resolve(settings->loose) : NULL,
        .record = settings->record,
        .preload = settings->preload,
        .ignore_case = invocation->sources.ignore_case,
        .allow_other = settings->allow_other,
        .noexec = settings->noexec,
        .real_opens = settings->real_opens,
        .no_polling = settings->no_polling,
        // It would hide what is read, and it relies on mount options that only we would choose.
        .no_warming = settings->no_warming || settings->record || inherited};
    g_auto(GStrv) sources = mounting_sources(invocation);
    return (mount->sources =
                sources_parse(&(Invocation){.arguments = sources}, (int)g_strv_length(sources), error)) &&
           (mount->template_dirs = clean_paths(settings->templates, error)) &&
           sources_configure(invocation, &mount->store, &mount->bundle, error);
}

void mounting_clear(MountOptions *mount) {
    g_clear_pointer(&mount->sources, g_array_unref);
    g_strfreev(mount->template_dirs);
    g_free(mount->mountpoint);
    g_free(mount->loose);
}

typedef struct {
    int ready_fd;
    bool detached;
} Start;

// In a session of its own, Ctrl-C no longer reaches the daemon.
static void leave_terminal(void *context) {
    const Start *start = context;
    g_auto(Fd) null = open("/dev/null", O_RDWR | O_CLOEXEC);
    setsid();
    if (start->detached) log_to_syslog();
    for (int fd = STDIN_FILENO; fd <= (start->detached ? STDERR_FILENO : STDOUT_FILENO); fd++) dup2(null, fd);
    io_write(start->ready_fd, "", 1);
    close(start->ready_fd);
}

bool mounting_fork(MountOptions *mount, bool detached, pid_t *daemon, GError **error) {
    int ready[2];
    pid_t caller = getpid();
    signal(SIGCHLD, SIG_DFL); // ignored, it would take the child's status away
    if ((*daemon = pipe2(ready, O_CLOEXEC) ? -1 : fork()) < 0)
        return fail_errno(error, "cannot start the daemon");
    close(ready[*daemon ? 1 : 0]);
    if (!*daemon) {
        if (!detached) process_follow_parent(caller, SIGTERM);
        Start start = {ready[1], detached};
        mount->ready = leave_terminal;
        mount->ready_context = &start;
        return mount_serve(mount, error);
    }
    g_auto(Fd) answer = ready[0];
    if (read(answer, (char[1]){0}, 1) == 1) return true;
    int status = 0;
    waitpid(*daemon, &status, 0);
    return WIFSIGNALED(status) ? fail(error, EIO, "the daemon was ended: %s", strsignal(WTERMSIG(status)))
                               : fail(error, EREPORTED, "the daemon failed");
}
