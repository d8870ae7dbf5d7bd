#include "cli/command.h"
#include "cli/relay.h"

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
    return relay_call(invocation, mount, (const char *const *)request, error);
}

const Command preload_command = {
    "preload", "PATH...", "Download files on a mount, and all that they refer to", 1, ANY_NUMBER, .run = run,
};
