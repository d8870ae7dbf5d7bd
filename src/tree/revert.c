// Reverting edits the loose directory as any other program might, so the usual events follow from it.
#include "tree/edit.h"

#include "base/fold.h"
#include "base/path.h"
#include "tree/internal.h"
#include "tree/walk.h"

#include <string.h>

typedef struct {
    Tree *tree; // locked while a directory's mode is widened, or it could be put back too soon
    Tree *lower;
    bool ignore_case, force;
} Reverter;

// What one loose directory has under a name, in any spelling.
typedef struct {
    const Reverter *reverter;
    const char *name;
    GPtrArray *real, *markers; // of FolderEntry
} Match;

static bool same_name(const Reverter *reverter, const char *a, const char *b) {
    g_autofree char *x = reverter->ignore_case ? fold_name(a) : NULL, *y = x ? fold_name(b) : NULL;
    return !strcmp(x ? x : a, y ? y : b);
}

static void collect_match(void *context, const char *name, mode_t type) {
    Match *match = context;
    NameKind kind = marker_classify(name);
    g_autofree char *long_marker = kind == NAME_LONG_MARKER ? marker_for(match->name) : NULL;
    if (kind == NAME_PLAIN && same_name(match->reverter, name, match->name))
        g_ptr_array_add(match->real, folder_entry_new("", name, type));
    else if (kind == NAME_MARKER ? same_name(match->reverter, marker_subject(name), match->name)
                                 : !g_strcmp0(name, long_marker))
        g_ptr_array_add(match->markers, folder_entry_new("", name, type));
}

static bool collect_if_there(Match *match, int dir_fd, const char *name, GError **error) {
    struct stat status;
    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW))
        return errno == ENOENT || fail_errno(error, "cannot look for %s", name);
    collect_match(match, name, status.st_mode & S_IFMT);
    return true;
}

static bool match_find(Match *match, const Reverter *reverter, int dir_fd, const char *name, GError **error) {
    *match = (Match){reverter, name, g_ptr_array_new_with_free_func(g_free),
                     g_ptr_array_new_with_free_func(g_free)};
    if (reverter->ignore_case)
        return io_list(dir_fd, collect_match, match) || fail_errno(error, "cannot list");
    g_autofree char *marker = marker_for(name);
    return collect_if_there(match, dir_fd, name, error) && collect_if_there(match, dir_fd, marker, error);
}

static void match_clear(Match *match) {
    g_clear_pointer(&match->real, g_ptr_array_unref);
    g_clear_pointer(&match->markers, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Match, match_clear)

static int open_child(int dir_fd, const char *name) {
    return openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static mode_t lower_mode(const Reverter *reverter, const char *path) {
    TreeEntry entry;
    if (!tree_resolve(reverter->lower, path, false, &entry, NULL)) return 0;
    tree_forget(reverter->lower, entry.node, 1);
    return entry.status.st_mode;
}

static bool check_has_lower(const Reverter *reverter, const char *path, mode_t type, GError **error) {
    if (reverter->force || S_ISDIR(type) || marker_classify(path_name(path)) != NAME_PLAIN ||
        lower_mode(reverter, path))
        return true;
    return fail(error, EEXIST, "%s exists only in the loose directory; --force deletes it", path);
}

static bool remove_entry(const Reverter *reverter, int dir_fd, const FolderEntry *entry, GError **error) {
    const char *name = path_name(entry->path);
    g_autofree char *parents = g_strndup(entry->path, (size_t)MAX(name - entry->path - 1, 0));
    g_auto(Fd) parent = io_open_beneath(dir_fd, parents);
    // Its blocks are then freed after the lock, and not under it.
    g_auto(Fd) held = parent < 0 ? -1 : openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    TREE_LOCKED(reverter->tree);
    g_auto(LooseDir) entered = parent >= 0 ? loose_enter_fd(parent) : (LooseDir){0};
    return (parent >= 0 && !unlinkat(parent, name, S_ISDIR(entry->type) ? AT_REMOVEDIR : 0)) ||
           errno == ENOENT || fail_errno(error, "cannot remove %s", entry->path);
}

static bool is_revertible(void *reverter, const FolderEntry *entry) {
    return loose_is_not_private(NULL, entry) &&
           (strcmp(entry->path, LOOSE_REPOSITORY) != 0 || lower_mode(reverter, entry->path));
}

// With `really` false, only checks that nothing would be lost.
static bool empty_directory(const Reverter *reverter, int fd, const char *path, bool really, GError **error) {
    g_autoptr(GPtrArray) entries = folder_list(fd, *path ? NULL : is_revertible, (void *)reverter, error);
    for (guint i = entries ? entries->len : 0; i--;) {
        const FolderEntry *entry = entries->pdata[i];
        g_autofree char *whole = path_join(path, entry->path);
        if (!(really ? remove_entry(reverter, fd, entry, error)
                     : check_has_lower(reverter, whole, entry->type, error)))
            return false;
    }
    return entries;
}

static bool remove_all(const Reverter *reverter, int dir_fd, const GPtrArray *entries, GError **error) {
    for (guint i = 0; i < entries->len; i++)
        if (!remove_entry(reverter, dir_fd, entries->pdata[i], error)) return false;
    return true;
}

static bool drop_name(const Reverter *reverter, int dir_fd, const Match *match, const char *path, bool really,
                      GError **error) {
    for (guint i = 0; i < match->real->len; i++) {
        const FolderEntry *entry = match->real->pdata[i];
        if (!check_has_lower(reverter, path, entry->type, error)) return false;
        g_auto(Fd) fd = S_ISDIR(entry->type) ? open_child(dir_fd, entry->path) : -1;
        if (S_ISDIR(entry->type) && !empty_directory(reverter, fd, path, really, error)) return false;
    }
    return !really || (remove_all(reverter, dir_fd, match->markers, error) &&
                       remove_all(reverter, dir_fd, match->real, error));
}

// Hides a directory's lower entries one by one, so that what hides them all can go and one can come back.
static bool mark_each(const Reverter *reverter, int fd, const char *path, GError **error) {
    TreeEntry directory;
    g_auto(TreeListing) listing = {0};
    if (!tree_resolve(reverter->lower, path, false, &directory, error)) return false;
    bool ok = tree_listing_read(&listing, reverter->lower, directory.node, error);
    tree_forget(reverter->lower, directory.node, 1);
    TREE_LOCKED(reverter->tree);
    g_auto(LooseDir) entered = loose_enter_fd(fd);
    for (guint i = 0; ok && i < listing.children->len; i++) {
        g_autofree char *marker = marker_for(g_array_index(listing.children, TreeChild, i).name);
        ok = loose_create_empty(fd, marker) || fail_errno(error, "cannot create %s", marker);
    }
    return ok && (!unlinkat(fd, MARKER_OPAQUE, 0) || errno == ENOENT ||
                  fail_errno(error, "cannot remove a marker"));
}

static bool make_directory(const Reverter *reverter, int dir_fd, const char *name, mode_t mode) {
    TREE_LOCKED(reverter->tree);
    g_auto(LooseDir) entered = loose_enter_fd(dir_fd);
    return !mkdirat(dir_fd, name, mode & 07777);
}

static bool revert_under(const Reverter *reverter, int dir_fd, const char *parent, char **names, bool really,
                         GError **error) {
    g_autofree char *path = path_join(parent, *names);
    g_auto(Match) match = {0};
    if (!match_find(&match, reverter, dir_fd, *names, error)) return false;
    if (!names[1]) return drop_name(reverter, dir_fd, &match, path, really, error);

    g_autofree char *rest = g_strjoinv("/", names + 1), *target = path_join(path, rest);
    bool restoring = lower_mode(reverter, target);
    const FolderEntry *real = match.real->len ? match.real->pdata[0] : NULL;
    if (real && !S_ISDIR(real->type))
        return fail(error, ENOTDIR, "%s is now a file; revert that instead", path);
    if (!real && !(really && restoring && match.markers->len)) return true;
    if (!real && !make_directory(reverter, dir_fd, *names, lower_mode(reverter, path)))
        return fail_errno(error, "cannot create %s", path);
    g_auto(Fd) fd = open_child(dir_fd, real ? real->path : *names);
    if (fd < 0) return fail_errno(error, "cannot open %s", path);
    bool hides_all = match.markers->len || !faccessat(fd, MARKER_OPAQUE, F_OK, AT_SYMLINK_NOFOLLOW);
    if (really && restoring && hides_all &&
        !(mark_each(reverter, fd, path, error) && remove_all(reverter, dir_fd, match.markers, error)))
        return false;
    return revert_under(reverter, fd, path, names + 1, really, error);
}

bool tree_revert(Tree *tree, const char *path, bool force, GError **error) {
    if (!tree->loose) return fail(error, EROFS, "the mount has no loose directory");
    g_autoptr(GPtrArray) stack = tree_stack(tree), lower_stack = layer_stack_without_loose(stack);
    g_autoptr(Tree) lower = tree_new_like(tree, lower_stack, error);
    if (!lower) return false;
    Reverter reverter = {tree, lower, tree->options.ignore_case, force};
    TreeEntry shown;
    if (!lower_mode(&reverter, path)) {
        if (!tree_resolve(tree, path, false, &shown, error)) return false;
        tree_forget(tree, shown.node, 1);
    }
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    int root = tree->loose->root_fd;
    bool ok = true;
    for (int really = 0; ok && really <= 1; really++)
        ok = *names ? revert_under(&reverter, root, "", names, really, error)
                    : empty_directory(&reverter, root, "", really, error);
    tree_catch_up(tree);
    return ok;
}
