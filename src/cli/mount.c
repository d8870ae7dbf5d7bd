#include "cli/mounting.h"
#include "cli/process.h"

#include <unistd.h>

typedef struct {
    MountSettings mount;
    bool foreground;
} Settings;

static const Option options[] = {
    {"foreground", 'f', OPTION_FLAG, offsetof(Settings, foreground), NULL,
     "Stay attached, and log to stderr"},
    {0},
};

static void announce(void *context G_GNUC_UNUSED) {
    process_announce_ready();
}

static bool run(const Invocation *invocation, GError **error) {
    const Settings *settings = invocation->settings;
    g_auto(MountOptions) mount = {0};
    if (!mounting_configure(invocation, &mount, error)) return false;
    // A container ends with its first process, so that one never goes to the background.
    if (!settings->foreground && getpid() != 1) return mounting_fork(&mount, true, &(pid_t){0}, error);
    if (!process_shelter_from_init(error)) return false;
    mount.ready = announce;
    return mount_serve(&mount, error);
}

const Command mount_command = {
    "mount",
    "SOURCE... MOUNTPOINT",
    "Mount sources as one directory; later ones win",
    2,
    ANY_NUMBER,
    .takes_sources = true,
    .takes_option_list = true,
    .shared_options = mount_options,
    .options = options,
    .settings_size = sizeof(Settings),
    .run = run,
};
