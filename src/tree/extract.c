#include "tree/extract.h"

#include "base/draft.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/path.h"
#include "bundle/member.h"
#include "tree/census.h"
#include "tree/live.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

// What a thread takes at a time.
#define RUN_FILES 256
#define RUN_DIRECTORIES 16
#define PIECE_SIZE (4 * MIB)

typedef struct {
    CensusEntry entry; // with its own strings, and a hold on its node
    uint64_t order;    // a directory's depth, or where a file's data lies
} Item;

typedef struct Extraction Extraction;
typedef bool (*Step)(const Extraction *extraction, int dir_fd, const CensusEntry *entry, GError **error);

struct Extraction {
    Tree *tree;
    int root_fd;
    mode_t mask;
    GStringChunk *strings;
    GArray *directories, *files; // of Item
    uint64_t total;
    Progress *progress;
};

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

// Returns the path's directory.
static int cursor_move(Cursor *cursor, int root_fd, const char *path) {
    size_t length = (size_t)(path_name(path) - path);
    if (!cursor->path || strlen(cursor->path) != length || strncmp(cursor->path, path, length) != 0) {
        cursor_clear(cursor);
        cursor->path = g_strndup(path, length);
        g_autofree char *directory = g_strndup(path, length - (length > 0));
        cursor->fd = io_open_beneath(root_fd, directory);
    }
    return cursor->fd;
}

// NULL for anything but a bundle's file without holes.
static const IndexEntry *contiguous_member(const CensusEntry *entry) {
    const IndexEntry *member = entry->bundle ? &entry->bundle->index.entries[entry->member] : NULL;
    return member && S_ISREG(member->mode) && !member->sparse ? member : NULL;
}

static void collect(void *context, const CensusEntry *entry) {
    Extraction *extraction = context;
    Item item = {*entry, contiguous_member(entry) ? contiguous_member(entry)->at : 0};
    item.entry.path = g_string_chunk_insert(extraction->strings, entry->path);
    if (entry->target) item.entry.target = g_string_chunk_insert(extraction->strings, entry->target);
    if (entry->node) tree_hold(extraction->tree, entry->node);
    for (const char *next = entry->path; S_ISDIR(entry->mode) && *next; next++) item.order += *next == '/';
    extraction->total += S_ISREG(entry->mode) ? entry->size : 0;
    g_array_append_val(S_ISDIR(entry->mode) ? extraction->directories : extraction->files, item);
}

static int compare_order(const void *a, const void *b) {
    const Item *x = a, *y = b;
    return (x->order > y->order) - (x->order < y->order);
}

static int compare_data_order(const void *a, const void *b) {
    const Bundle *x = ((const Item *)a)->entry.bundle, *y = ((const Item *)b)->entry.bundle;
    return x != y ? (x < y ? -1 : 1) : compare_order(a, b);
}

static bool set_time(int dir_fd, const char *name, const CensusEntry *entry) {
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, entry->mtime};
    return !(name ? utimensat(dir_fd, name, times, AT_SYMLINK_NOFOLLOW) : futimens(dir_fd, times));
}

// Returns a regular file's descriptor, 0 for anything else, or -1.
static int create(int dir_fd, const char *name, const CensusEntry *entry) {
    mode_t permissions = entry->mode & 07777;
    return S_ISREG(entry->mode)   ? openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions)
           : S_ISDIR(entry->mode) ? mkdirat(dir_fd, name, permissions | S_IRWXU)
           : S_ISLNK(entry->mode) ? symlinkat(entry->target, dir_fd, name)
                                  : mkfifoat(dir_fd, name, permissions);
}

// A rename by itself puts neither a directory over a file nor a file over a directory.
static bool rename_over(int dir_fd, const char *from, const char *name) {
    return !renameat(dir_fd, from, dir_fd, name) ||
           ((errno == EISDIR || errno == ENOTDIR) &&
            !unlinkat(dir_fd, name, errno == EISDIR ? AT_REMOVEDIR : 0) &&
            !renameat(dir_fd, from, dir_fd, name));
}

typedef struct {
    const Extraction *extraction;
    const CensusEntry *entry;
    int fd;
} Copy;

static bool copy_pieces(void *context, size_t first, size_t end, GError **error) {
    const Copy *copy = context;
    const Bundle *bundle = copy->entry->bundle;
    uint64_t at = contiguous_member(copy->entry)->at;
    for (uint64_t offset = first * PIECE_SIZE; offset < end * PIECE_SIZE; offset += PIECE_SIZE) {
        uint64_t length = MIN(PIECE_SIZE, copy->entry->size - offset);
        if (!source_copy(bundle->data, at + offset, copy->fd, offset, length, error))
            return member_blame(bundle, copy->entry->member, at + offset, error);
        progress_add(copy->extraction->progress, length);
    }
    return true;
}

static bool copy_data(const Extraction *extraction, const CensusEntry *entry, int fd, GError **error) {
    if (entry->size > PIECE_SIZE && contiguous_member(entry)) {
        Copy copy = {extraction, entry, fd};
        size_t pieces = (entry->size - 1) / PIECE_SIZE + 1;
        // One thread would still be at such a file when the others had finished.
        bool shared = entry->size > extraction->total / 2 && !entry->bundle->data->remote;
        return shared ? parallel_runs(&(ParallelRuns){0, pieces, 1, NULL, copy_pieces, &copy}, error)
                      : copy_pieces(&copy, 0, pieces, error);
    }
    bool copied = entry->bundle ? member_copy(entry->bundle, entry->member, fd, entry->size, error)
                                : tree_copy(extraction->tree, entry->node, fd, error);
    progress_add(extraction->progress, entry->size);
    return copied;
}

// Takes the descriptor over.
static bool fill_file(const Extraction *extraction, const CensusEntry *entry, int taken, GError **error) {
    g_auto(Fd) fd = taken;
    return copy_data(extraction, entry, fd, error) &&
           ((set_time(fd, NULL, entry) && !close(g_steal_fd(&fd))) || fail_errno(error, "cannot write"));
}

// What is already there stays until its replacement is whole.
static bool write_entry(const Extraction *extraction, int dir_fd, const CensusEntry *entry, GError **error) {
    const char *name = path_name(entry->path);
    g_autofree char *draft = NULL;
    if (S_ISCHR(entry->mode) || S_ISBLK(entry->mode) || S_ISSOCK(entry->mode)) {
        log_note("%s: left out, since a device or socket would reach outside the target", entry->path);
        return true;
    }
    int fd = create(dir_fd, name, entry);
    if (fd < 0 && errno == EEXIST) {
        struct stat found;
        if (S_ISDIR(entry->mode) && !fstatat(dir_fd, name, &found, AT_SYMLINK_NOFOLLOW) &&
            S_ISDIR(found.st_mode))
            return (found.st_mode & S_IRWXU) == S_IRWXU ||
                   !fchmodat(dir_fd, name, found.st_mode | S_IRWXU, AT_SYMLINK_NOFOLLOW) ||
                   fail_errno(error, "cannot enter");
        fd = create(dir_fd, draft = draft_temporary_name(DRAFT_PREFIX), entry);
    }
    if (fd < 0) return fail_errno(error, "cannot create");
    if (!S_ISREG(entry->mode) && !S_ISDIR(entry->mode)) set_time(dir_fd, draft ? draft : name, entry);
    if ((!S_ISREG(entry->mode) || fill_file(extraction, entry, fd, error)) &&
        (!draft || rename_over(dir_fd, draft, name) || fail_errno(error, "cannot write")))
        return true;
    unlinkat(dir_fd, draft ? draft : name, S_ISDIR(entry->mode) ? AT_REMOVEDIR : 0);
    return false;
}

static bool finish_directory(const Extraction *extraction, int dir_fd, const CensusEntry *entry,
                             GError **error) {
    g_auto(Fd) fd = openat(dir_fd, path_name(entry->path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return (fd >= 0 && set_time(fd, NULL, entry) && !fchmod(fd, entry->mode & 07777 & ~extraction->mask)) ||
           fail_errno(error, "cannot set its mode and time");
}

// One step for each of some items.
typedef struct {
    const Extraction *extraction;
    const GArray *items;
    Step step;
} Pass;

static uint64_t size_of(void *pass, size_t item) {
    return g_array_index(((Pass *)pass)->items, Item, item).entry.size;
}

static bool take_steps(void *context, size_t first, size_t end, GError **error) {
    const Pass *pass = context;
    g_auto(Cursor) cursor = {0};
    for (size_t i = first; i < end; i++) {
        const CensusEntry *entry = &g_array_index(pass->items, Item, i).entry;
        int dir_fd = cursor_move(&cursor, pass->extraction->root_fd, entry->path);
        if (dir_fd < 0) return fail_errno(error, "%s: cannot open its directory", entry->path);
        if (!pass->step(pass->extraction, dir_fd, entry, error))
            return fail_within(error, "%s: ", entry->path);
    }
    return true;
}

// Makes the directories a level at a time, from the one that starts at `first`, and then the files.
// Directories are finished on the way back: writing in one changes its time, and its mode may forbid it.
static bool write_from(const Extraction *extraction, size_t first, GError **error) {
    const GArray *directories = extraction->directories;
    Pass pass = {extraction, first < directories->len ? directories : extraction->files, write_entry};
    if (first == directories->len)
        return parallel_runs(&(ParallelRuns){0, pass.items->len, RUN_FILES, size_of, take_steps, &pass},
                             error);
    ParallelRuns level = {first, first, RUN_DIRECTORIES, NULL, take_steps, &pass};
    const Item *items = (const Item *)directories->data;
    while (level.end < directories->len && items[level.end].order == items[first].order) level.end++;
    if (!parallel_runs(&level, error) || !write_from(extraction, level.end, error)) return false;
    pass.step = finish_directory;
    return parallel_runs(&level, error);
}

static void free_items(Tree *tree, GArray *items) {
    for (guint i = 0; i < items->len; i++) {
        Node *node = g_array_index(items, Item, i).entry.node;
        if (node) tree_release(tree, node);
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
    // As in tar, root gets the stored modes and others get them less their umask.
    mode_t mask = umask(0);
    g_autoptr(GStringChunk) strings = g_string_chunk_new(64 * KIB);
    Extraction extraction = {tree,
                             root_fd,
                             geteuid() ? mask : 0,
                             strings,
                             g_array_new(false, false, sizeof(Item)),
                             g_array_new(false, false, sizeof(Item))};
    umask(extraction.mask);
    bool ok = census_take(tree, collect, &extraction, error);
    g_array_sort(extraction.directories, compare_order);
    g_array_sort(extraction.files, compare_data_order);
    g_autoptr(Progress) progress = extraction.progress =
        progress_new(style, "extracting", target, extraction.total);
    ok = ok && (write_from(&extraction, 0, error) || fail_within(error, "%s/", target));
    umask(mask);
    free_items(tree, extraction.files);
    free_items(tree, extraction.directories);
    return ok;
}
