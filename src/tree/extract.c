#include "tree/extract.h"

#include "base/draft.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/path.h"
#include "tree/live.h"
#include "tree/walk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

// What a thread takes at a time: neighbours, which share frames and directories.
#define RUN_FILES 256
#define RUN_BYTES (8 * MIB)
#define MOST_THREADS 16

typedef struct {
    char *path;
    Node *node;
    const Layer *layer;
    uint64_t offset, size;
    dev_t device;
    struct timespec mtime;
    mode_t mode;
} Item;

typedef struct {
    Tree *tree;
    int root_fd;
    GArray *directories, *files; // of Item
    uint64_t total;
    Progress *progress;
    GMutex lock; // guards the rest
    guint next;
    GError *error;
} Extraction;

// The directory that was last written in.
typedef struct {
    char *path;
    int fd;
} Cursor;

static void cursor_clear(Cursor *cursor) {
    if (cursor->path) close(cursor->fd);
    g_clear_pointer(&cursor->path, g_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Cursor, cursor_clear)

// Moves to the path's directory, and returns its last name.
static const char *cursor_move(Cursor *cursor, int root_fd, const char *path) {
    const char *slash = strrchr(path, '/');
    size_t length = slash ? (size_t)(slash - path) : 0;
    if (!cursor->path || strlen(cursor->path) != length || strncmp(cursor->path, path, length) != 0) {
        cursor_clear(cursor);
        cursor->path = g_strndup(path, length);
        cursor->fd = io_open_beneath(root_fd, cursor->path);
    }
    return slash ? slash + 1 : path;
}

static bool collect(void *context, const char *path, const TreeEntry *entry, GError **error G_GNUC_UNUSED) {
    Extraction *extraction = context;
    const struct stat *status = &entry->status;
    Item item = {g_strdup(path), entry->node,
                 .size = S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0, .device = status->st_rdev,
                 .mtime = status->st_mtim,
                 // The copies belong to whoever extracts them, whose rights a set-id bit would hand out.
                 .mode = status->st_mode & ~(mode_t)(S_ISUID | S_ISGID)};
    g_autoptr(Layer) layer = tree_origin(extraction->tree, entry->node, &item.offset);
    item.layer = layer;
    tree_hold(extraction->tree, entry->node);
    extraction->total += item.size;
    g_array_append_val(S_ISDIR(item.mode) ? extraction->directories : extraction->files, item);
    return true;
}

static int compare_data_order(const void *a, const void *b) {
    const Item *x = a, *y = b;
    if (x->layer != y->layer) return x->layer < y->layer ? -1 : 1;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static bool clear_the_way(int dir_fd, const char *name) {
    return errno == EEXIST &&
           (!unlinkat(dir_fd, name, 0) || (errno == EISDIR && !unlinkat(dir_fd, name, AT_REMOVEDIR)));
}

static bool make_directory(int dir_fd, const char *name, mode_t mode) {
    struct stat found;
    while (mkdirat(dir_fd, name, (mode & 07777) | S_IRWXU)) {
        if (errno == EEXIST && !fstatat(dir_fd, name, &found, AT_SYMLINK_NOFOLLOW) && S_ISDIR(found.st_mode))
            return (found.st_mode & S_IRWXU) == S_IRWXU ||
                   !fchmodat(dir_fd, name, found.st_mode | S_IRWXU, AT_SYMLINK_NOFOLLOW);
        if (!clear_the_way(dir_fd, name)) return false;
    }
    return true;
}

static bool rename_over(int dir_fd, const char *from, const char *name) {
    return !renameat(dir_fd, from, dir_fd, name) ||
           (errno == EISDIR && !unlinkat(dir_fd, name, AT_REMOVEDIR) &&
            !renameat(dir_fd, from, dir_fd, name));
}

static int create(int dir_fd, const char *name, const Item *item) {
    return openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, item->mode & 07777);
}

// A file that is already there stays until its replacement is whole.
static bool write_file(Tree *tree, int dir_fd, const char *name, const Item *item, GError **error) {
    g_autofree char *draft = NULL;
    g_auto(Fd) fd = create(dir_fd, name, item);
    if (fd < 0 && errno == EEXIST)
        fd = create(dir_fd, draft = g_strdup_printf(DRAFT_PREFIX "%08x%08x", g_random_int(), g_random_int()),
                    item);
    if (fd < 0) return fail_errno(error, "cannot create");
    if (tree_copy(tree, item->node, fd, error) &&
        ((!futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, item->mtime}) &&
          !close(g_steal_fd(&fd)) && (!draft || rename_over(dir_fd, draft, name))) ||
         fail_errno(error, "cannot write")))
        return true;
    unlinkat(dir_fd, draft ? draft : name, 0);
    return false;
}

static bool write_special(Tree *tree, int dir_fd, const char *name, const Item *item, GError **error) {
    if (!S_ISLNK(item->mode) && !S_ISFIFO(item->mode)) {
        log_note("%s: left out, since a device or socket would reach outside the target", item->path);
        return true;
    }
    g_autofree char *target = NULL;
    if (S_ISLNK(item->mode) && !(target = tree_read_link(tree, item->node, error))) return false;
    while (target ? symlinkat(target, dir_fd, name) : mkfifoat(dir_fd, name, item->mode & 07777))
        if (!clear_the_way(dir_fd, name)) return fail_errno(error, "cannot create");
    utimensat(dir_fd, name, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, item->mtime}, AT_SYMLINK_NOFOLLOW);
    return true;
}

static bool take_run(Extraction *extraction, guint *first, guint *end) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&extraction->lock);
    *first = *end = extraction->next;
    for (uint64_t bytes = 0; *end < extraction->files->len && *end - *first < RUN_FILES && bytes < RUN_BYTES;)
        bytes += g_array_index(extraction->files, Item, (*end)++).size;
    extraction->next = *end;
    return *first < *end && !extraction->error;
}

static void *write_files(void *context) {
    Extraction *extraction = context;
    g_auto(Cursor) cursor = {0};
    GError *error = NULL;
    for (guint next, end; !error && take_run(extraction, &next, &end);) {
        for (; !error && next < end; next++) {
            const Item *item = &g_array_index(extraction->files, Item, next);
            const char *name = cursor_move(&cursor, extraction->root_fd, item->path);
            if (!(S_ISREG(item->mode) ? write_file : write_special)(extraction->tree, cursor.fd, name, item,
                                                                    &error))
                g_prefix_error(&error, "%s: ", item->path);
            progress_add(extraction->progress, item->size);
        }
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&extraction->lock);
    if (!extraction->error) extraction->error = g_steal_pointer(&error);
    g_clear_error(&error);
    return NULL;
}

// Last, and children first: writing in a directory changes its time, and its mode may forbid it.
static bool finish_directory(int dir_fd, const char *name, const Item *item, mode_t mask) {
    g_auto(Fd) fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && !futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, item->mtime}) &&
           !fchmod(fd, item->mode & 07777 & ~mask);
}

static bool write_all(Extraction *extraction, mode_t mask, GError **error) {
    g_auto(Cursor) cursor = {0};
    for (guint i = 0; i < extraction->directories->len; i++) {
        const Item *item = &g_array_index(extraction->directories, Item, i);
        const char *name = cursor_move(&cursor, extraction->root_fd, item->path);
        if (!make_directory(cursor.fd, name, item->mode))
            return fail_errno(error, "%s: cannot create", item->path);
    }
    g_array_sort(extraction->files, compare_data_order);
    GThread *threads[MOST_THREADS];
    guint count = MIN(g_get_num_processors(), MOST_THREADS);
    for (guint i = 0; i < count; i++) threads[i] = g_thread_new("extract", write_files, extraction);
    for (guint i = 0; i < count; i++) g_thread_join(threads[i]);
    if (extraction->error) {
        g_propagate_error(error, extraction->error);
        return false;
    }
    for (guint i = extraction->directories->len; i--;) {
        const Item *item = &g_array_index(extraction->directories, Item, i);
        const char *name = cursor_move(&cursor, extraction->root_fd, item->path);
        if (!finish_directory(cursor.fd, name, item, mask))
            return fail_errno(error, "%s: cannot set its mode and time", item->path);
    }
    return true;
}

static void free_items(Tree *tree, GArray *items) {
    for (guint i = 0; i < items->len; i++) {
        tree_release(tree, g_array_index(items, Item, i).node);
        g_free(g_array_index(items, Item, i).path);
    }
    g_array_unref(items);
}

static bool shows(Tree *tree, const char *path) {
    TreeEntry entry;
    if (!tree_resolve(tree, path, false, &entry, NULL)) return false;
    tree_forget(tree, entry.node, 1);
    return true;
}

// Writing into a directory that is also a source would replace files before they are read.
static bool check_apart(Tree *tree, const char *target, GError **error) {
    g_autoptr(GPtrArray) stack = tree_stack(tree);
    g_autofree char *resolved = path_resolve(target);
    for (guint i = 0; i < stack->len; i++) {
        const Layer *layer = stack->pdata[i];
        if (layer->bundle) continue;
        if (path_is_within(resolved, layer->location) ||
            (path_is_within(layer->location, resolved) && shows(tree, layer->location + strlen(resolved))))
            return fail(error, EINVAL, "this would write into the source %s; extract to another directory",
                        layer->location);
    }
    return true;
}

bool tree_extract(Tree *tree, const char *target, ProgressStyle style, GError **error) {
    if (!check_apart(tree, target, error)) return false;
    g_auto(Fd) root_fd =
        g_mkdir_with_parents(target, 0777) ? -1 : open(target, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0) return fail_errno(error, "cannot create %s", target);
    Extraction extraction = {tree, root_fd, g_array_new(false, false, sizeof(Item)),
                             g_array_new(false, false, sizeof(Item)), .total = 0};
    bool ok = tree_walk(tree, tree_root(tree), "", collect, &extraction, error);
    g_autoptr(Progress) progress = extraction.progress =
        progress_new(style, "extracting", target, extraction.total);
    // As in tar, root gets the stored modes and others get them less their umask.
    mode_t mask = umask(0), applied = geteuid() ? mask : 0;
    umask(applied);
    ok = ok && (write_all(&extraction, applied, error) || fail_within(error, "%s/", target));
    umask(mask);
    free_items(tree, extraction.files);
    free_items(tree, extraction.directories);
    return ok;
}
