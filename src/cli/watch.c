#include "base/log.h"
#include "cli/output.h"
#include "mount/client.h"

#include <stdio.h>
#include <string.h>

static void print_change(void *context, char **row) {
    const Invocation *invocation = context;
    if (!strcmp(row[0], "ready"))
        log_note("watching %s", invocation->arguments[0]);
    else if (((JsonSettings *)invocation->settings)->json)
        output_json(output_change_json(row[0], row[1], row[2]));
    else
        output_path((char[]){*row[0], ' ', 0}, row[1], "");
    fflush(stdout);
}

static bool run(const Invocation *invocation, GError **error) {
    g_autoptr(MountRecord) record = client_find(invocation->arguments[0], NULL, error);
    if (!record) return false;
    if (client_call(record, (const char *[]){"watch", NULL}, print_change, (void *)invocation, error))
        return true;
    bool unmounted = error_code(*error) == ECONNRESET && !table_is_dead(record);
    if (unmounted) g_clear_error(error);
    return unmounted;
}

const Command watch_command = {
    "watch",
    "MOUNTPOINT",
    "Print a line for each change, from any layer, until unmounted",
    1,
    1,
    .options = json_options,
    .settings_size = sizeof(JsonSettings),
    .run = run,
};
