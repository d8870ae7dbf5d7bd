#include "bundle/folder.h"

#include "base/io.h"
#include "base/limits.h"

#include <fcntl.h>
#include <string.h>

typedef struct {
    FolderFilter keep;
    void *context;
    GPtrArray *entries;
} Walk;

typedef struct {
    const char *path;
    GPtrArray *children;
} Listing;

FolderEntry *folder_entry_new(const char *directory, const char *name, mode_t type) {
    FolderEntry *entry = g_malloc(sizeof *entry + strlen(directory) + strlen(name) + 2);
    entry->type = type;
    stpcpy(stpcpy(stpcpy(entry->path, directory), *directory ? "/" : ""), name);
    return entry;
}

static void collect(void *context, const char *name, mode_t type) {
    Listing *listing = context;
    g_ptr_array_add(listing->children, folder_entry_new(listing->path, name, type));
}

static int compare_paths(const void *a, const void *b) {
    return strcmp((*(const FolderEntry *const *)a)->path, (*(const FolderEntry *const *)b)->path);
}

static bool walk_folder(Walk *walk, int root_fd, const char *path, int depth, GError **error) {
    g_autoptr(GPtrArray) children = g_ptr_array_new_with_free_func(g_free);
    g_auto(Fd) fd = openat(root_fd, *path ? path : ".", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || !io_list(fd, collect, &(Listing){path, children}))
        return fail_errno(error, "%s: cannot list", *path ? path : ".");
    close(g_steal_fd(&fd));
    g_ptr_array_sort(children, compare_paths);
    for (guint i = 0; i < children->len; i++) {
        FolderEntry *child = children->pdata[i];
        if (walk->keep && !walk->keep(walk->context, child)) continue;
        if (depth > LIMIT_DEPTH || strlen(child->path) > LIMIT_PATH)
            return fail(error, ENAMETOOLONG, "%s: past the limit of %d levels or %d bytes", child->path,
                        LIMIT_DEPTH, LIMIT_PATH);
        g_ptr_array_add(walk->entries, g_steal_pointer(&children->pdata[i]));
        if (S_ISDIR(child->type) && !walk_folder(walk, root_fd, child->path, depth + 1, error)) return false;
    }
    return true;
}

GPtrArray *folder_list(int root_fd, FolderFilter keep, void *context, GError **error) {
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
    return walk_folder(&(Walk){keep, context, entries}, root_fd, "", 1, error) ? g_steal_pointer(&entries)
                                                                               : NULL;
}
