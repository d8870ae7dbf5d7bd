// Follows a directory layer whose root is removed and made again, or replaced by rename, alone or
// with folders above it. The layer's descriptor keeps its number and comes to stand for the new directory.
#include "tree/internal.h"

#include "base/log.h"
#include "base/path.h"

#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>

typedef struct {
    Layer *layer;     // the stack holds it
    int top_fd;       // of the filesystem that it is on
    const char *path; // from there
    int watch;        // of its parent, or -1
} Root;

static void root_free(void *root) {
    close(((Root *)root)->top_fd);
    g_free(root);
}

// A link that was planted on the way could lead anywhere, and a mount could be this one.
static int open_path(const Root *root, const char *path, int flags) {
    return io_open_confined(root->top_fd, path, flags | O_DIRECTORY);
}

static bool is_same_directory(int a, int b) {
    struct stat x, y;
    return !fstat(a, &x) && !fstat(b, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static void watch_parent(Tree *tree, Root *root) {
    g_autofree char *path = g_path_get_dirname(root->path);
    g_auto(Fd) parent = open_path(root, path, O_PATH);
    root->watch = inotify_add_watch(tree->inotify, fd_path(parent).text,
                                    IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_MASK_ADD);
}

// A layer that is a mount point cannot be replaced, and one with stripped components is not at its location.
static void follow(Tree *tree, Layer *layer) {
    for (const char *slash = layer->location; slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *top = g_strndup(layer->location, (size_t)(slash + 1 - layer->location));
        Root root = {layer, open(top, O_PATH | O_CLOEXEC), slash + 1};
        g_auto(Fd) named = open_path(&root, root.path, O_PATH);
        if (is_same_directory(named, layer->root_fd)) {
            watch_parent(tree, &root);
            g_hash_table_insert(tree->roots, layer, g_memdup2(&root, sizeof root));
            return;
        }
        close(root.top_fd);
    }
}

GHashTable *roots_new(void) {
    return g_hash_table_new_full(NULL, NULL, NULL, root_free);
}

void roots_update(Tree *tree, Layer *layer, bool in_stack) {
    if (!in_stack)
        g_hash_table_remove(tree->roots, layer);
    else if (tree->options.listener && !layer->bundle)
        follow(tree, layer);
}

static bool take_new_directory(Tree *tree, Root *root) {
    Layer *layer = root->layer;
    watch_parent(tree, root); // which may be new too
    g_auto(Fd) named = open_path(root, root->path, O_RDONLY);
    struct stat status;
    if (layer->loose) tree->loose_is_gone = !fstat(layer->root_fd, &status) && !status.st_nlink;
    if (named < 0 || is_same_directory(named, layer->root_fd)) return false;
    if (layer->loose && flock(named, LOCK_EX | LOCK_NB)) {
        log_warning("%s is now the loose directory of another mount", layer->location);
        return false;
    }
    if (layer->loose) tree->loose_is_gone = false;
    return dup3(named, layer->root_fd, O_CLOEXEC) >= 0;
}

bool roots_check(Tree *tree, int watch, const char *name) {
    bool replaced = false;
    GHashTableIter roots;
    g_hash_table_iter_init(&roots, tree->roots);
    for (void *item; g_hash_table_iter_next(&roots, NULL, &item);) {
        Root *root = item;
        if (!name || (root->watch == watch && !strcmp(path_name(root->path), name)))
            replaced |= take_new_directory(tree, root);
    }
    return replaced;
}

static void make_directory(const Root *root, const char *path, mode_t mode) {
    g_autofree char *above = g_path_get_dirname(path);
    if (strchr(path, '/')) make_directory(root, above, mode);
    g_auto(Fd) parent = open_path(root, above, O_PATH);
    mkdirat(parent, path_name(path), mode);
}

void roots_restore_loose(Tree *tree) {
    Root *root = g_hash_table_lookup(tree->roots, tree->loose);
    make_directory(root, root->path, tree->root->file->status.st_mode & 0777);
    if (take_new_directory(tree, root)) watch_rescan(tree);
}
