#include "cli/command.h"
#include "mount/client.h"

typedef struct {
    ProgressStyle style;
    const char *subject;
    Progress *progress;
} Display;

static void show(void *context, char **fields) {
    Display *display = context;
    if (!display->progress)
        display->progress = progress_new(display->style, "preloading", display->subject,
                                         g_ascii_strtoull(fields[1], NULL, 10));
    progress_set(display->progress, g_ascii_strtoull(fields[0], NULL, 10));
}

static bool run(const Invocation *invocation, GError **error) {
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_autoptr(MountRecord) mount = NULL;
    g_strv_builder_add(builder, "preload");
    for (int i = 0; i < invocation->count; i++) {
        g_autofree char *inner = NULL;
        g_autoptr(MountRecord) record = client_find(invocation->arguments[i], &inner, error);
        if (!record) return false;
        if (mount && mount->device != record->device)
            return fail(error, EUSAGE, "%s is on another mount than %s; preload them separately",
                        invocation->arguments[i], invocation->arguments[0]);
        if (!mount) mount = g_steal_pointer(&record);
        g_strv_builder_add(builder, inner);
    }
    g_auto(GStrv) request = g_strv_builder_end(builder);
    Display display = {invocation->progress, invocation->arguments[0]};
    bool ok = client_call(mount, (const char *const *)request, show, &display, error);
    g_clear_pointer(&display.progress, progress_free);
    return ok;
}

const Command preload_command = {
    "preload", "PATH...", "Download files on a mount, and all that they refer to", 1, ANY_NUMBER, .run = run,
};
