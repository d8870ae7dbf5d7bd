#include "mount/entry.h"

#include "base/io.h"
#include "base/path.h"
#include "bundle/release.h"
#include "net/url.h"
#include "source/file.h"

#include <string.h>

void entry_free(Entry *entry) {
    layer_spec_clear(&entry->spec);
    g_free(entry->route.path);
    g_ptr_array_unref(entry->layers);
    g_free(entry->problem);
    g_free(entry);
}

const Bundle *entry_bundle(const Entry *entry) {
    return entry->layers->len ? ((Layer *)entry->layers->pdata[0])->bundle : NULL;
}

static unsigned stripped_levels(const Mount *mount, const Entry *entry) {
    return entry_bundle(entry) ? 0 : mount->options->bundle.names.strip_components;
}

static struct stat root_status(const Layer *directory) {
    struct stat status = {.st_dev = (dev_t)-1};
    fstat(directory->root_fd, &status);
    return status;
}

bool check_apart(const Mount *mount, const char *what, const char *path, GError **error) {
    const char *mountpoint = mount->options->mountpoint;
    g_autofree char *resolved = path_is_within(path, mountpoint) ? g_strdup(path) : path_resolve(path);
    if (path_is_within(resolved, mountpoint))
        return fail(error, EINVAL, "%s %s would be hidden by the mount at %s; keep them apart", what, path,
                    mountpoint);
    return !path_is_within(mountpoint, resolved) ||
           fail(error, EINVAL, "the mount point %s lies inside %s %s; keep them apart", mountpoint, what,
                path);
}

Entry *entry_open(const Mount *mount, const Layer *loose, const LayerSpec *spec, bool needs_server,
                  GError **error) {
    BundleOptions options = mount->options->bundle;
    options.needs_server = needs_server;
    g_autoptr(Entry) entry = g_new(Entry, 1);
    *entry = (Entry){{g_strdup(spec->location), g_strdup(spec->prefix)}, .layers = layer_stack_new()};
    if (!(url_detect(spec->location) || check_apart(mount, "the source", spec->location, error)) ||
        !layer_stack_open(entry->layers, mount->store, spec, &options, error))
        return NULL;
    entry->offline = entry_bundle(entry) && entry_bundle(entry)->offline;
    entry->route = route_new(spec->given);
    for (guint i = 0; !entry_bundle(entry) && i < entry->layers->len; i++)
        if (root_status(entry->layers->pdata[i]).st_dev == mount->device)
            return fail_null(error, EINVAL, "the source %s leads into this mount", spec->location);
    if (loose && !entry_bundle(entry) &&
        (path_is_within(loose->location, spec->location) || path_is_within(spec->location, loose->location)))
        return fail_null(error, EINVAL,
                         "the source %s overlaps the loose directory, so it would not be read-only",
                         spec->location);
    return g_steal_pointer(&entry);
}

static bool check_whole(const Entry *entry, const Entry *old, GError **error) {
    const Bundle *bundle = entry_bundle(entry), *before = entry_bundle(old);
    if (before && bundle->index.header->flags & ~before->index.header->flags & INDEX_LACKS_END_MARKER)
        return fail(error, EIO, "%s: truncated: it has no end-of-archive marker", entry->spec.location);
    return !bundle->release || release_check_present(bundle->release, error) ||
           fail_within(error, "%s: ", entry->spec.location);
}

// Only a route may lead elsewhere: a link planted at the location must not.
static bool check_in_place(const Entry *entry, GError **error) {
    for (guint i = 0; i < entry->layers->len; i++) {
        g_autofree char *root =
            g_file_read_link(fd_path(((Layer *)entry->layers->pdata[i])->root_fd).text, NULL);
        if (root && !path_is_within(root, entry->spec.location))
            return fail(error, EPERM, "%s now leads to %s; mount again to follow it", entry->spec.location,
                        root);
    }
    return true;
}

// Keeps the old layer of each directory that is still there, whose files then raise no events. Returns
// whether any is new or gone.
static bool keep_directories(Entry *entry, const Entry *old) {
    g_autoptr(GHashTable) by_inode = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < old->layers->len; i++)
        g_hash_table_insert(by_inode, GSIZE_TO_POINTER(root_status(old->layers->pdata[i]).st_ino),
                            old->layers->pdata[i]);
    bool changed = entry->layers->len != old->layers->len;
    for (guint i = 0; i < entry->layers->len; i++) {
        struct stat root = root_status(entry->layers->pdata[i]);
        Layer *kept = g_hash_table_lookup(by_inode, GSIZE_TO_POINTER(root.st_ino));
        if (kept && root_status(kept).st_dev == root.st_dev) {
            layer_unref(entry->layers->pdata[i]);
            entry->layers->pdata[i] = layer_ref(kept);
        }
        changed = changed || entry->layers->pdata[i] != old->layers->pdata[i];
    }
    return changed;
}

Entry *entry_reopen(const Mount *mount, const Layer *loose, const Entry *old, char *location,
                    GError **error) {
    bool moved = strcmp(location, old->spec.location) != 0, stripped = stripped_levels(mount, old);
    Source *file = entry_bundle(old) ? entry_bundle(old)->file : NULL;
    if (!moved && !stripped && (!file || file_source_is_current(file))) return NULL;
    if (io_has_writer(location)) return fail_null(error, EBUSY, "%s is still being written", location);
    g_autoptr(Entry) entry = entry_open(mount, loose, &(LayerSpec){location, old->spec.prefix}, false, error);
    if (!entry || !(entry_bundle(entry) ? check_whole(entry, old, error) : check_in_place(entry, error)))
        return NULL;
    if (!entry->layers->len) return NULL; // a clean build is under way
    if (!moved && stripped && !entry_bundle(entry) && !keep_directories(entry, old)) return NULL;
    entry->route = (Route){g_strdup(old->route.path), old->route.owner};
    return g_steal_pointer(&entry);
}

void entry_watch(const Mount *mount, const Entry *entry, SourceWatch *watch) {
    if (url_detect(entry->spec.location)) return;
    source_watch_add(watch, entry->spec.location);
    if (entry->route.path) source_watch_add(watch, entry->route.path);
    if (stripped_levels(mount, entry))
        source_watch_add_levels(watch, entry->spec.location, stripped_levels(mount, entry));
}
