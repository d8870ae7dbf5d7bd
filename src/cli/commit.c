#include "base/io.h"
#include "base/path.h"
#include "cli/packing.h"
#include "mount/client.h"
#include "tree/marker.h"

#include <fcntl.h>
#include <string.h>

typedef struct {
    GPtrArray *entries;
    GHashTable *directories; // that are in `entries`
    char *gone;              // the last directory that was deleted or replaced
} Patch;

// Every parent is in the patch, since a directory that a patch only implied would lose its mode.
static void add_directory(Patch *patch, const char *path) {
    if (!strcmp(path, ".") || g_hash_table_contains(patch->directories, path)) return;
    g_autofree char *parent = g_path_get_dirname(path);
    add_directory(patch, parent);
    FolderEntry *entry = folder_entry_new("", path, S_IFDIR);
    g_ptr_array_add(patch->entries, entry);
    g_hash_table_add(patch->directories, entry->path);
}

static void take_change(void *context, char **row) {
    Patch *patch = context;
    const char *path = row[1];
    bool is_socket = *row[2] == 's';
    const char after = *(is_socket ? "" : row[2]), before = *row[3];
    if (is_socket) packing_note_socket(path);
    if ((!before && !after) || (patch->gone && path_is_within(path, patch->gone))) return;
    if (before == 'd' && after != 'd') {
        g_free(patch->gone);
        patch->gone = g_strdup(path);
    }
    g_autofree char *parent = g_path_get_dirname(path), *name = g_path_get_basename(path),
                    *marker = marker_for(name);
    add_directory(patch, after == 'd' ? path : parent);
    if (!after)
        g_ptr_array_add(patch->entries,
                        folder_entry_new(strcmp(parent, ".") ? parent : "", marker, PACK_MARKER));
    else if (after != 'd')
        g_ptr_array_add(patch->entries, folder_entry_new("", path, after == 'f' ? S_IFREG : S_IFLNK));
}

static bool run(const Invocation *invocation, GError **error) {
    if (!packing_check(invocation->settings, error)) return false;
    g_autoptr(MountRecord) record = client_find(invocation->arguments[0], NULL, error);
    if (!record) return false;
    if (*record->root)
        return fail(error, EINVAL, "%s shows only a part of its mount; name the whole", record->mountpoint);
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) directories = g_hash_table_new(g_str_hash, g_str_equal);
    Patch patch = {entries, directories, NULL};
    bool listed = client_call(record, (const char *[]){"changes", NULL}, take_change, &patch, error);
    g_free(patch.gone);
    if (!listed) return false;
    g_auto(Fd) fd = open(record->mountpoint, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 ? packing_write(invocation, fd, record->mountpoint, entries, error)
                   : fail_errno(error, "cannot open %s", record->mountpoint);
}

const Command commit_command = {
    "commit",
    "MOUNTPOINT -o PATCH",
    "Write a mount's changes, deletions too, as a patch bundle",
    1,
    1,
    .options = pack_options,
    .settings_size = sizeof(PackSettings),
    .run = run,
};
