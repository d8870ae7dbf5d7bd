#include "cli/command.h"
#include "source/key.h"

#include <stdio.h>

typedef struct {
    char *output;
} Settings;

static const Option options[] = {
    {"output", 'o', OPTION_TEXT, offsetof(Settings, output), "FILE", "The file to create, with mode 0600"},
    {0},
};

static bool run(const Invocation *invocation, GError **error) {
    const Settings *settings = invocation->settings;
    Key key;
    if (!settings->output) return fail(error, EUSAGE, "name the key file with -o");
    if (!key_generate(settings->output, &key, error)) return false;
    g_autofree char *id = key_id(&key);
    printf("key id %s\n", id);
    return true;
}

const Command keygen_command = {
    "keygen",
    "-o FILE",
    "Make a key for encrypted releases",
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
