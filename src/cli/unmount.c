#include "base/clock.h"
#include "base/io.h"
#include "cli/command.h"
#include "mount/client.h"

#include <poll.h>
#include <sys/pidfd.h>

// The helper may be in the middle of a task.
#define BUSY_PATIENCE (300 * MILLISECOND)
#define HANG_UP_MILLISECONDS 500
#define EXIT_MILLISECONDS 30000

typedef struct {
    bool lazy;
} Settings;

static const Option options[] = {
    {"lazy", 'l', OPTION_FLAG, offsetof(Settings, lazy), NULL,
     "Detach now; open files work until they are closed"},
    {0},
};

static bool unmount(const MountRecord *record, bool lazy, GError **error) {
    for (int64_t deadline = clock_now() + BUSY_PATIENCE;; g_usleep(10000)) {
        g_autoptr(GError) cause = NULL;
        if (table_unmount(record->mountpoint, lazy, &cause)) return true;
        if (error_code(cause) != EBUSY) return fail(error, error_code(cause), "%s", cause->message);
        if (clock_now() > deadline) break;
    }
    g_autofree char *users = table_describe_users(record);
    return fail(error, EBUSY, "%s is busy: in use by %s; end that, or use --lazy", record->mountpoint,
                *users ? users : "another user's process, or a mount inside it");
}

static bool run(const Invocation *invocation, GError **error) {
    const Settings *settings = invocation->settings;
    g_autoptr(MountRecord) record = client_find_mountpoint(invocation->arguments[0], error);
    if (!record) return false;
    if (table_is_covered(record))
        return fail(error, EBUSY, "another filesystem is mounted over %s; unmount that first",
                    record->mountpoint);
    pid_t pid = 0;
    g_auto(Fd) connection = client_connect(record, &pid, NULL);
    g_auto(Fd) daemon = pid > 0 ? pidfd_open(pid, 0) : -1;
    if (!unmount(record, settings->lazy || (connection < 0 && table_is_dead(record)), error)) return false;
    // The daemon syncs its last copies as it exits. It hangs up first, unless the mount lives on elsewhere.
    if (!settings->lazy && daemon >= 0 &&
        poll(&(struct pollfd){connection, POLLIN, 0}, 1, HANG_UP_MILLISECONDS) > 0)
        poll(&(struct pollfd){daemon, POLLIN, 0}, 1, EXIT_MILLISECONDS);
    return true;
}

const Command unmount_command = {
    "unmount", "MOUNTPOINT",       "Unmount, or say who is using the mount", 1,
    1,         .options = options, .settings_size = sizeof(Settings),        .run = run,
};
