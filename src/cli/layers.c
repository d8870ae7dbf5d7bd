#include "cli/output.h"
#include "cli/relay.h"
#include "cli/status.h"

#include <string.h>

static bool list(const MountRecord *record, bool json, GError **error) {
    g_autoptr(json_t) report = status_fetch(record, error);
    if (report && json)
        output_json(json_incref(json_object_get(report, "layers")));
    else if (report)
        status_print_layers(report, "");
    return report;
}

static bool run(const Invocation *invocation, GError **error) {
    const char *action = invocation->count > 1 ? invocation->arguments[1] : NULL;
    bool names_source = action && (!strcmp(action, "add") || !strcmp(action, "remove"));
    if (action &&
        (invocation->count != 2 + names_source || (!names_source && strcmp(action, "refresh") != 0)))
        return fail(error, EUSAGE, "after the mount point comes add SOURCE, remove SOURCE or refresh");
    g_autoptr(MountRecord) record = client_find(invocation->arguments[0], NULL, error);
    g_auto(LayerSpec) spec = {0};
    if (!record || (names_source && !layer_spec_parse(&spec, invocation->arguments[2], error))) return false;
    if (!action) return list(record, ((JsonSettings *)invocation->settings)->json, error);
    const char *request[] = {"layers",
                             action,
                             names_source ? spec.location : "",
                             names_source ? spec.prefix : "",
                             spec.given ? spec.given : "",
                             NULL};
    return relay_call(invocation, record, request, error);
}

const Command layers_command = {
    "layers",
    "MOUNTPOINT [add SOURCE | remove SOURCE | refresh]",
    "List or change a mount's layers, lowest first",
    1,
    3,
    .options = json_options,
    .settings_size = sizeof(JsonSettings),
    .run = run,
};
