#include "mount/bundle_watch.h"

#include "base/io.h"
#include "base/path.h"

#include <fcntl.h>
#include <sys/inotify.h>

#define WATCHED_EVENTS (IN_CLOSE_WRITE | IN_MOVED_TO | IN_CREATE | IN_ATTRIB | IN_MOVE_SELF)

struct BundleWatch {
    int inotify;
    GHashTable *names, *folders; // of this round
    bool incomplete;
};

BundleWatch *bundle_watch_new(void) {
    BundleWatch *watch = g_new(BundleWatch, 1);
    *watch = (BundleWatch){inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
                           g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                           g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL), false};
    return watch;
}

void bundle_watch_free(BundleWatch *watch) {
    close(watch->inotify);
    g_hash_table_unref(watch->names);
    g_hash_table_unref(watch->folders);
    g_free(watch);
}

void bundle_watch_begin(BundleWatch *watch) {
    g_hash_table_remove_all(watch->names);
    g_hash_table_remove_all(watch->folders);
    watch->incomplete = false;
}

static void add_name(BundleWatch *watch, const char *path) {
    char *folder = g_path_get_dirname(path);
    g_hash_table_add(watch->names, g_path_get_basename(path));
    if (!g_hash_table_add(watch->folders, folder)) return;
    g_auto(Fd) fd = open(folder, O_PATH | O_CLOEXEC);
    watch->incomplete |= io_is_remote(fd) || inotify_add_watch(watch->inotify, folder, WATCHED_EVENTS) < 0;
}

void bundle_watch_add(BundleWatch *watch, const char *path) {
    add_name(watch, path);
    g_autofree char *target = g_file_test(path, G_FILE_TEST_IS_SYMLINK) ? path_resolve(path) : NULL;
    if (target) add_name(watch, target);
}

bool bundle_watch_is_complete(const BundleWatch *watch) {
    return !watch->incomplete;
}

int bundle_watch_fd(const BundleWatch *watch) {
    return watch->inotify;
}

bool bundle_watch_take_events(BundleWatch *watch) {
    _Alignas(struct inotify_event) char batch[8192];
    bool relevant = false;
    for (ssize_t size; (size = read(watch->inotify, batch, sizeof batch)) > 0;) {
        for (const char *next = batch; next < batch + size;) {
            const struct inotify_event *event = (const struct inotify_event *)next;
            relevant |=
                event->len ? g_hash_table_contains(watch->names, event->name) : !(event->mask & IN_ATTRIB);
            next += sizeof *event + event->len;
        }
    }
    return relevant;
}
