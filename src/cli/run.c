#include "base/io.h"
#include "base/log.h"
#include "bundle/folder.h"
#include "cli/mounting.h"
#include "cli/process.h"
#include "cli/sources.h"
#include "mount/diagnosis.h"
#include "mount/isolation.h"
#include "tree/extract.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

// As a shell reports a command that it cannot run, or find.
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127

typedef struct {
    MountSettings mount;
    bool or_extract;
} Settings;

static const Option options[] = {
    {"or-extract", 0, OPTION_FLAG, offsetof(Settings, or_extract), NULL,
     "Where FUSE is unavailable, extract instead, and remove it afterwards"},
    {0},
};

// Returns the command's wait status.
static int execute(char **command) {
    sigset_t before;
    process_block_signals(&before);
    pid_t parent = getpid(), child = fork();
    if (child > 0) return process_supervise(child);
    if (child == 0) {
        process_follow_parent(parent, SIGKILL);
        g_autofree char *directory = getcwd(NULL, 0);
        if (directory) (void)!chdir(directory); // it may lie under the new mount
        sigprocmask(SIG_SETMASK, &before, NULL);
        execvp(command[0], command);
    }
    int status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    log_error("cannot run %s: %s", command[0], g_strerror(errno));
    if (child == 0) _exit(status);
    return W_EXITCODE(status, 0);
}

static bool run_mounted(const Invocation *invocation, MountOptions *mount, GError **error) {
    pid_t daemon;
    if (!mounting_fork(mount, false, &daemon, error)) return false;
    if (!daemon) return true;
    int status = execute(invocation->command);
    if (waitpid(daemon, NULL, WNOHANG) == 0 && !kill(daemon, SIGTERM))
        waitpid(daemon, NULL, 0);
    else
        log_warning("%s: the mount ended before the command did", mount->mountpoint);
    process_exit_like(status);
}

static int open_parent(int root_fd, const FolderEntry *entry) {
    g_autofree char *parent = g_path_get_dirname(entry->path);
    return io_open_beneath(root_fd, parent);
}

// What the command added stays, with the directories that hold it. No link that it left is followed.
static void remove_extracted(int root_fd, const GPtrArray *entries) {
    for (guint i = entries->len; i--;) {
        const FolderEntry *entry = entries->pdata[i];
        g_auto(Fd) parent = open_parent(root_fd, entry);
        g_autofree char *name = g_path_get_basename(entry->path);
        int flags = S_ISDIR(entry->type) ? AT_REMOVEDIR : 0;
        if (unlinkat(parent, name, flags) && errno == EACCES && !chmod(fd_path(parent).text, S_IRWXU))
            unlinkat(parent, name, flags);
    }
}

static void note_entry(void *found, const char *name G_GNUC_UNUSED, mode_t type G_GNUC_UNUSED) {
    *(bool *)found = true;
}

static bool check_no_templates(const Sources *sources, GError **error) {
    for (guint i = 0; i < sources->stack->len; i++) {
        const Bundle *bundle = ((Layer *)sources->stack->pdata[i])->bundle;
        if (bundle && bundle->template_dirs && *bundle->template_dirs)
            return fail(error, EPERM, "%s has templates, which need a mount, so nothing is extracted",
                        bundle->label);
    }
    return true;
}

static bool run_extracted(const Invocation *invocation, const MountOptions *mount, GError **error) {
    const char *target = mount->mountpoint;
    g_auto(Fd) fd =
        g_mkdir_with_parents(target, 0777) ? -1 : open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return fail_errno(error, "cannot create %s", target);
    bool occupied = false;
    if (!io_list(fd, note_entry, &occupied)) return fail_errno(error, "cannot list %s", target);
    if (occupied) return fail(error, ENOTEMPTY, "%s is not empty, so nothing is extracted there", target);
    g_auto(GStrv) names = mounting_sources(invocation);
    Invocation reading = *invocation;
    reading.arguments = names;
    g_auto(Sources) sources = {0};
    struct rlimit descriptors; // reading raises the limit, which a program that uses select cannot take
    getrlimit(RLIMIT_NOFILE, &descriptors);
    bool extracted = sources_open(&sources, &reading, (int)g_strv_length(names), false, error) &&
                     check_no_templates(&sources, error) &&
                     tree_extract(sources.tree, target, invocation->progress, error);
    sources_clear(&sources);
    setrlimit(RLIMIT_NOFILE, &descriptors);
    g_autoptr(GPtrArray) entries = folder_list(fd, NULL, NULL, NULL);
    int status = extracted ? execute(invocation->command) : 0;
    if (entries) remove_extracted(fd, entries);
    if (extracted) process_exit_like(status);
    return false;
}

// Only a mount can do what these options ask.
static const char *option_that_needs_mount(const MountOptions *mount) {
    return mount->loose            ? "--loose"
           : mount->ignore_case    ? "--ignore-case"
           : *mount->template_dirs ? "--template"
                                   : NULL;
}

static bool run(const Invocation *invocation, GError **error) {
    g_auto(MountOptions) mount = {0};
    if (!mounting_configure(invocation, &mount, error) || !process_shelter_from_init(error)) return false;
    if (mount.inherited_fd)
        return fail(error, EUSAGE, "%s is mounted already; serve it with `bundlefs mount`", mount.mountpoint);
    g_autoptr(GError) cause = NULL;
    if (diagnose_device(&cause) && diagnose_namespaces(&cause))
        return isolation_enter(error) && run_mounted(invocation, &mount, error);
    if (diagnose_mount(mount.allow_other, NULL)) {
        mount.auto_unmount = true;
        return run_mounted(invocation, &mount, error);
    }
    const char *option = option_that_needs_mount(&mount);
    if (!((Settings *)invocation->settings)->or_extract)
        return fail(error, EPERM, "cannot mount: %s", cause->message);
    if (option)
        return fail(error, EPERM, "%s needs a mount, so nothing is extracted: %s", option, cause->message);
    log_note("FUSE is unavailable, so extracting to %s; `bundlefs doctor` says why", mount.mountpoint);
    return run_extracted(invocation, &mount, error);
}

const Command run_command = {
    "run",
    "SOURCE... MOUNTPOINT -- COMMAND...",
    "Mount for one command alone, without root",
    2,
    ANY_NUMBER,
    .takes_sources = true,
    .takes_option_list = true,
    .takes_command = true,
    .shared_options = mount_options,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
