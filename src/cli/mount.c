#include "mount/mount.h"

#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/sources.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

typedef struct {
    char *loose, **templates, *record, *preload;
    bool allow_other, foreground, real_opens, no_polling, no_warming;
} Settings;

#define AT(field) offsetof(Settings, field)

static const Option options[] = {
    {"loose", 0, OPTION_TEXT, AT(loose), "DIR",
     "The writable top layer, created if missing; read-only without"},
    {"template", 0, OPTION_LIST, AT(templates), "DIR",
     "Expand NAME|ARG|... under this folder of the mount; repeatable"},
    {"record", 0, OPTION_TEXT, AT(record), "FILE", "Write a profile of what programs look up and read"},
    {"preload", 0, OPTION_TEXT, AT(preload), "FILE",
     "Download and cache what a profile names, in the background"},
    {"allow-other", 0, OPTION_FLAG, AT(allow_other), NULL, "Let other users in, as far as the modes allow"},
    {"foreground", 'f', OPTION_FLAG, AT(foreground), NULL, "Stay attached, and log to stderr"},
    {"real-opens", 0, OPTION_FLAG, AT(real_opens), NULL,
     "Answer each open, for sandboxes that need it; slower"},
    {"no-polling", 0, OPTION_FLAG, AT(no_polling), NULL,
     "Sleep between requests; slower, with less CPU time"},
    {"no-warming", 0, OPTION_FLAG, AT(no_warming), NULL,
     "Read nothing ahead of a program that loads many files"},
    {0},
};

static void stay(void *context G_GNUC_UNUSED) {
    (void)!chdir("/");
}

static void detach(void *ready_fd) {
    g_auto(Fd) null = open("/dev/null", O_RDWR | O_CLOEXEC);
    stay(NULL);
    setsid();
    log_to_syslog();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) dup2(null, fd);
    io_write(*(int *)ready_fd, "", 1);
    close(*(int *)ready_fd);
}

// The child does all the work, and keeps the terminal until the mount answers.
static bool serve_in_background(MountOptions *mount, GError **error) {
    int ready[2];
    pid_t child = pipe2(ready, O_CLOEXEC) ? -1 : fork();
    if (child < 0) return fail_errno(error, "cannot start the daemon");
    close(ready[child ? 1 : 0]);
    if (!child) {
        mount->ready = detach;
        mount->ready_context = &ready[1];
        return mount_serve(mount, error);
    }
    g_auto(Fd) answer = ready[0];
    if (read(answer, (char[1]){0}, 1) == 1) return true;
    int status = 0;
    waitpid(child, &status, 0);
    return WIFSIGNALED(status) ? fail(error, EIO, "the daemon was ended: %s", strsignal(WTERMSIG(status)))
                               : fail(error, EREPORTED, "the daemon failed");
}

static char **clean_paths(char **paths, GError **error) {
    g_autoptr(GStrvBuilder) clean = g_strv_builder_new();
    for (; paths && *paths; paths++) {
        g_autofree char *path = path_clean(*paths, error);
        if (!path) return fail_within_null(error, "--template %s: ", *paths);
        g_strv_builder_add(clean, path);
    }
    return g_strv_builder_end(clean);
}

static bool run(const Invocation *invocation, GError **error) {
    const Settings *settings = invocation->settings;
    g_autoptr(GArray) sources = sources_parse(invocation, invocation->count - 1, error);
    g_auto(GStrv) templates = sources ? clean_paths(settings->templates, error) : NULL;
    g_autofree char *mountpoint = path_resolve(invocation->arguments[invocation->count - 1]);
    g_autofree char *loose = settings->loose ? path_resolve(settings->loose) : NULL;
    MountOptions mount = {.sources = sources,
                          .mountpoint = mountpoint,
                          .loose = loose,
                          .template_dirs = templates,
                          .ignore_case = invocation->sources.ignore_case,
                          .allow_other = settings->allow_other,
                          .real_opens = settings->real_opens,
                          .no_polling = settings->no_polling,
                          .no_warming =
                              settings->no_warming || settings->record, // it would hide what is read
                          .record = settings->record,
                          .preload = settings->preload,
                          .ready = stay};
    if (!templates || !sources_configure(invocation, &mount.store, &mount.bundle, error)) return false;
    return settings->foreground ? mount_serve(&mount, error) : serve_in_background(&mount, error);
}

const Command mount_command = {
    "mount",
    "SOURCE... MOUNTPOINT",
    "Mount sources as one directory; later ones win",
    2,
    ANY_NUMBER,
    .takes_sources = true,
    .takes_option_list = true,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
