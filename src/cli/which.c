#include "cli/output.h"
#include "mount/client.h"

#include <string.h>

typedef struct {
    json_t *layers; // NULL for text
    unsigned count;
    bool deleted;
} Answer;

static void show_version(void *context, char **fields) {
    Answer *answer = context;
    bool marker = !strcmp(fields[0], "marker");
    if (!answer->count) answer->deleted = marker;
    if (answer->layers)
        json_array_append_new(answer->layers, json_pack("{so ss sb}", "source", text_to_json(fields[1]),
                                                        "kind", fields[2], "deletes", marker));
    else
        output_path(marker ? "deleted by " : answer->count ? "hides " : "", fields[1], "");
    answer->count++;
}

static bool run(const Invocation *invocation, GError **error) {
    const char *path = invocation->arguments[0];
    g_autofree char *inner = NULL;
    g_autoptr(MountRecord) record = client_find(path, &inner, error);
    g_autoptr(json_t) layers = ((JsonSettings *)invocation->settings)->json ? json_array() : NULL;
    Answer answer = {.layers = layers};
    if (!record || !client_call(record, (const char *[]){"which", inner, NULL}, show_version, &answer, error))
        return false;
    if (layers && answer.count) output_json(json_incref(layers));
    return (answer.count && !answer.deleted) ||
           fail(error, ENOENT, "%s: %s", path, answer.deleted ? "it is deleted" : "no layer has it");
}

const Command which_command = {
    "which",
    "PATH",
    "Show the layer that serves a file, and those that it hides",
    1,
    1,
    .options = json_options,
    .settings_size = sizeof(JsonSettings),
    .run = run,
};
