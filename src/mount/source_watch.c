#include "mount/source_watch.h"

#include "base/io.h"
#include "mount/route.h"

#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>

#define NAME_EVENTS (IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE | IN_ATTRIB | IN_MOVE_SELF)

struct SourceWatch {
    int inotify;
    GHashTable *names, *folders; // of this round; each folder has its events
    bool incomplete, has_levels;
};

SourceWatch *source_watch_new(void) {
    SourceWatch *watch = g_new(SourceWatch, 1);
    *watch = (SourceWatch){inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
                           g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                           g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL), false};
    return watch;
}

void source_watch_free(SourceWatch *watch) {
    close(watch->inotify);
    g_hash_table_unref(watch->names);
    g_hash_table_unref(watch->folders);
    g_free(watch);
}

void source_watch_begin(SourceWatch *watch) {
    g_hash_table_remove_all(watch->names);
    g_hash_table_remove_all(watch->folders);
    watch->incomplete = watch->has_levels = false;
}

static uint32_t events_in(const SourceWatch *watch, const char *folder) {
    return GPOINTER_TO_UINT(g_hash_table_lookup(watch->folders, folder));
}

// A round's first call for a folder also narrows what an earlier round asked for.
static void watch_folder(SourceWatch *watch, const char *folder, uint32_t events) {
    if (!(events & ~events_in(watch, folder))) return;
    g_auto(Fd) fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR)) return;
    g_hash_table_insert(watch->folders, g_strdup(folder), GUINT_TO_POINTER(events));
    bool watched = inotify_add_watch(watch->inotify, fd_path(fd).text, events) >= 0;
    watch->incomplete |= events == NAME_EVENTS && (!watched || io_is_remote(fd));
}

// From the top down, so that a folder is either found or reported.
static void watch_way_to(SourceWatch *watch, const char *path, uint32_t events) {
    g_autofree char *folder = g_path_get_dirname(path);
    if (!strcmp(folder, path)) return;
    watch_way_to(watch, folder, events);
    watch_folder(watch, folder, events);
    if (events == NAME_EVENTS) g_hash_table_add(watch->names, g_path_get_basename(path));
}

// The folders above cannot be deleted before the source is. So they, which may be as busy as /tmp, are
// watched for names only while it is missing.
static void add_name(SourceWatch *watch, const char *path) {
    g_autofree char *folder = g_path_get_dirname(path);
    if (events_in(watch, folder) != NAME_EVENTS) watch_way_to(watch, folder, IN_MOVE_SELF);
    watch_folder(watch, folder, NAME_EVENTS);
    g_hash_table_add(watch->names, g_path_get_basename(path));
    if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW)) watch_way_to(watch, path, NAME_EVENTS);
}

static bool add_link(void *watch, const char *link, uid_t owner G_GNUC_UNUSED) {
    add_name(watch, link);
    return true;
}

void source_watch_add(SourceWatch *watch, const char *path) {
    g_autofree char *end = route_walk(path, add_link, watch);
    if (end) add_name(watch, end);
    if (!g_strcmp0(end, path)) return;
    // A link may have changed between being read and being watched.
    g_autofree char *again = route_walk(path, add_link, watch);
    watch->incomplete |= g_strcmp0(end, again) != 0;
}

typedef struct {
    SourceWatch *watch;
    const char *folder;
    unsigned levels;
} Descent;

static void descend(void *context, const char *name, mode_t type) {
    const Descent *from = context;
    g_autofree char *path = g_build_filename(from->folder, name, NULL);
    if (S_ISDIR(type)) source_watch_add_levels(from->watch, path, from->levels - 1);
}

void source_watch_add_levels(SourceWatch *watch, const char *folder, unsigned levels) {
    watch->has_levels = true;
    watch_folder(watch, folder, NAME_EVENTS);
    g_auto(Fd) fd = levels > 1 ? open(folder, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (fd >= 0) io_list(fd, descend, &(Descent){watch, folder, levels});
}

bool source_watch_is_complete(const SourceWatch *watch) {
    return !watch->incomplete;
}

int source_watch_fd(const SourceWatch *watch) {
    return watch->inotify;
}

bool source_watch_take_events(SourceWatch *watch) {
    _Alignas(struct inotify_event) char batch[8192];
    bool relevant = false;
    for (ssize_t size; (size = read(watch->inotify, batch, sizeof batch)) > 0;) {
        for (const char *next = batch; next < batch + size;) {
            const struct inotify_event *event = (const struct inotify_event *)next;
            bool touches_folder = event->mask & IN_ATTRIB && event->mask & IN_ISDIR; // as each copy-up does
            relevant |= !touches_folder && (!event->len || (watch->has_levels && event->mask & IN_ISDIR) ||
                                            g_hash_table_contains(watch->names, event->name));
            next += sizeof *event + event->len;
        }
    }
    return relevant;
}
