#include "base/log.h"
#include "cli/command.h"
#include "mount/client.h"

typedef struct {
    bool force;
} Settings;

static const Option options[] = {
    {"force", 'f', OPTION_FLAG, offsetof(Settings, force), NULL,
     "Also delete files that exist only in the loose directory"},
    {0},
};

static bool run(const Invocation *invocation, GError **error) {
    const char *force = ((Settings *)invocation->settings)->force ? "force" : "";
    bool all = true;
    for (int i = 0; i < invocation->count; i++) {
        g_autoptr(GError) cause = NULL;
        g_autofree char *inner = NULL;
        g_autoptr(MountRecord) record = client_find(invocation->arguments[i], &inner, &cause);
        if (record && client_call(record, (const char *[]){"revert", inner, force, NULL}, NULL, NULL, &cause))
            continue;
        log_error("%s", cause->message);
        all = false;
    }
    return all || fail(error, EREPORTED, "not everything was reverted");
}

const Command revert_command = {
    "revert",
    "PATH...",
    "Drop overrides and deletions, at and under paths on a mount",
    1,
    ANY_NUMBER,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
