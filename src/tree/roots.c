// Follows a directory layer whose root is removed and made again, or replaced by rename. The layer's
// descriptor keeps its number and comes to stand for the new directory.
#include "tree/internal.h"

#include "base/log.h"

#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>

typedef struct {
    Layer *layer; // the stack holds it
    int parent_fd, watch;
    char *name;
} Root;

static void root_free(void *item) {
    Root *root = item;
    close(root->parent_fd);
    g_free(root->name);
    g_free(root);
}

static int open_named(const Root *root) {
    return openat(root->parent_fd, root->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static bool is_same_directory(int a, int b) {
    struct stat x, y;
    return !fstat(a, &x) && !fstat(b, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static void follow(Tree *tree, Layer *layer) {
    g_autofree char *parent = g_path_get_dirname(layer->location);
    Root *root = g_new(Root, 1);
    *root = (Root){layer, open(parent, O_PATH | O_CLOEXEC), -1, g_path_get_basename(layer->location)};
    g_auto(Fd) named = open_named(root);
    if (is_same_directory(named, layer->root_fd)) // which it is not if components were stripped
        root->watch =
            inotify_add_watch(tree->inotify, parent, IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_MASK_ADD);
    g_hash_table_insert(tree->roots, layer, root);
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

static bool take_new_directory(Tree *tree, const Root *root) {
    Layer *layer = root->layer;
    g_auto(Fd) named = open_named(root);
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
        const Root *root = item;
        if (root->watch >= 0 && (!name || (root->watch == watch && !strcmp(root->name, name))))
            replaced |= take_new_directory(tree, root);
    }
    return replaced;
}

void roots_restore_loose(Tree *tree) {
    const Root *root = g_hash_table_lookup(tree->roots, tree->loose);
    mkdirat(root->parent_fd, root->name, tree->root->file->status.st_mode & 0777);
    if (take_new_directory(tree, root)) watch_rescan(tree);
}
