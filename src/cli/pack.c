#include "base/io.h"
#include "base/path.h"
#include "cli/packing.h"

#include <fcntl.h>
#include <string.h>

static bool is_not_output(void *output, const FolderEntry *entry) {
    return strcmp(entry->path, output) != 0;
}

static bool run(const Invocation *invocation, GError **error) {
    const PackSettings *settings = invocation->settings;
    const char *folder = invocation->arguments[0];
    if (!packing_check(settings, error)) return false;
    g_auto(Fd) fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return fail_errno(error, "cannot open %s", folder);
    g_autofree char *root = path_resolve(folder), *output = path_resolve(settings->output);
    char *inside = path_is_within(output, root) ? output + strlen(root) + (root[1] != 0) : NULL;
    g_autoptr(GPtrArray) entries = folder_list(fd, inside ? is_not_output : NULL, inside, error);
    return entries ? packing_write(invocation, fd, folder, entries, error)
                   : fail_within(error, "%s: ", folder);
}

const Command pack_command = {
    "pack",
    "DIR -o BUNDLE",
    "Write a folder as one bundle that mounts without a scan",
    1,
    1,
    .options = pack_options,
    .settings_size = sizeof(PackSettings),
    .run = run,
};
