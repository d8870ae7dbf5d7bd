#include "tree/internal.h"

#include "base/clock.h"

#include <string.h>

// A directory that changed this recently may change again with no new time to show for it.
#define RACY_TIME (2 * SECOND)
// No copy takes this long, so a draft of this age was left by a crash.
#define ABANDONED_AGE (3600 * SECOND)

Branch *branch_new_anchor(Layer *layer, uint64_t ino_base) {
    Branch *anchor = g_rc_box_new0(Branch);
    anchor->layer = layer_ref(layer);
    anchor->prefix = layer->prefix;
    anchor->ino_base = ino_base;
    return anchor;
}

Branch *branch_new(const Slot *slot, const Version *version, Dir *dir) {
    Branch *parent = version->branch, *branch = g_rc_box_new0(Branch);
    branch->layer = parent->layer;
    branch->dir = dir;
    branch->parent = g_rc_box_acquire(parent);
    branch->name = g_strdup(version_name(slot, version));
    branch->ino_base = parent->ino_base;
    branch->entry = version->entry;
    if (!parent->parent) {
        branch->prefix = parent->prefix;
    } else if (parent->prefix && *parent->prefix) {
        const char *end = strchrnul(parent->prefix, '/');
        branch->prefix = end + (*end == '/');
    }
    return branch;
}

static void branch_clear(void *item) {
    Branch *branch = item;
    if (branch->parent)
        branch_unref(branch->parent);
    else
        layer_unref(branch->layer);
    g_clear_pointer(&branch->long_markers, g_hash_table_unref);
    g_free(branch->name);
}

void branch_unref(Branch *branch) {
    g_rc_box_release_full(branch, branch_clear);
}

void branch_move(Branch *branch, Branch *parent, const char *name) {
    Branch *old_parent = branch->parent;
    branch->parent = g_rc_box_acquire(parent);
    branch_unref(old_parent);
    g_free(branch->name);
    branch->name = g_strdup(name);
}

// Each step is one name and follows no link, so no path can lead out of the layer.
static int open_in(Tree *tree, Branch *parent, const char *name, int flags) {
    if (!branch_is_on_disk(parent)) return open(fd_path(parent->layer->root_fd).text, O_PATH | O_CLOEXEC);
    g_auto(FdLease) lease = branch_lease(tree, parent);
    return lease.fd < 0 ? -1 : openat(lease.fd, name, flags | O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

static int reopen(Tree *tree, Branch *branch) {
    g_auto(Fd) fd = open_in(tree, branch->parent, branch->name, O_DIRECTORY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status)) return -1;
    if (!branch->listed.st_mode) branch->listed = status;
    if (status.st_dev == branch->listed.st_dev && status.st_ino == branch->listed.st_ino)
        return g_steal_fd(&fd);
    errno = ESTALE;
    return -1;
}

FdLease branch_lease(Tree *tree, Branch *branch) {
    errno = ESTALE;
    if (!branch->dir) return FD_LEASE_NONE;
    FdLease lease = fd_pool_lease(tree->store->fds, &branch->pooled);
    return lease.fd >= 0 ? lease : fd_pool_adopt(tree->store->fds, &branch->pooled, reopen(tree, branch));
}

int branch_open_version(Tree *tree, const Slot *slot, const Version *version) {
    return open_in(tree, version->branch, version_name(slot, version), 0);
}

bool branch_stat_version(Tree *tree, const Slot *slot, const Version *version, struct stat *status) {
    if (!branch_is_on_disk(version->branch)) return !fstat(version->branch->layer->root_fd, status);
    g_auto(FdLease) lease = branch_lease(tree, version->branch);
    return lease.fd >= 0 && !fstatat(lease.fd, version_name(slot, version), status, AT_SYMLINK_NOFOLLOW);
}

bool branch_is_current(Tree *tree, Branch *branch) {
    if (!branch_is_on_disk(branch)) return true;
    g_auto(Fd) fd = branch->gone ? -1 : reopen(tree, branch);
    return fd >= 0;
}

typedef struct {
    Tree *tree;
    Branch *branch;
    int fd;
    unsigned hints;
    GHashTable *unseen; // names that it had before
} Listing;

static void remove_if_abandoned(int dir_fd, const char *name) {
    struct stat status;
    if (!fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) &&
        clock_read(CLOCK_REALTIME) - clock_from_timespec(status.st_ctim) > ABANDONED_AGE)
        unlinkat(dir_fd, name, 0);
}

static void record_listed(void *context, const char *name, mode_t type) {
    const Listing *listing = context;
    if (listing->branch->layer->loose && g_str_has_prefix(name, MARKER_DRAFT))
        remove_if_abandoned(listing->fd, name);
    g_hash_table_remove(listing->unseen, name);
    Slot *slot = slot_record(listing->tree, listing->branch, name, type, 0);
    if (slot) slot_mark(slot, listing->hints);
}

static GHashTable *recorded_names(const Branch *branch) {
    GHashTable *names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!branch->listed.st_mode) return names;
    for (guint i = 0; i < branch->dir->ordered->len; i++) {
        const Slot *slot = branch->dir->ordered->pdata[i];
        for (const Version *version = slot->top; version; version = version->below)
            if (version->branch == branch)
                g_hash_table_add(names, (version->type == TYPE_MARKER ? marker_for : g_strdup)(
                                            version_name(slot, version)));
    }
    if (branch->opaque) g_hash_table_add(names, g_strdup(MARKER_OPAQUE));
    g_autoptr(GList) markers = branch->long_markers ? g_hash_table_get_keys(branch->long_markers) : NULL;
    for (const GList *marker = markers; marker; marker = marker->next)
        g_hash_table_add(names, g_strdup(marker->data));
    return names;
}

static bool list_disk(Tree *tree, Branch *branch, unsigned hints) {
    g_autoptr(GHashTable) unseen = recorded_names(branch);
    g_auto(LooseDir) entered = {0};
    if (!loose_enter(tree, branch, false, &entered)) return false;
    int fd = entered.lease.fd;
    watch_start(tree, branch, fd); // before listing, so that no change falls between the two
    if (fstat(fd, &branch->listed) ||
        !io_list(fd, record_listed, &(Listing){tree, branch, fd, hints, unseen}))
        return false;
    branch->listing_is_racy =
        clock_read(CLOCK_REALTIME) - clock_from_timespec(branch->listed.st_ctim) < RACY_TIME;
    GHashTableIter names;
    g_hash_table_iter_init(&names, unseen);
    for (void *name; g_hash_table_iter_next(&names, &name, NULL);) slot_record(tree, branch, name, 0, 0);
    return true;
}

void branch_list(Tree *tree, Branch *branch, unsigned hints) {
    if (branch_is_on_disk(branch)) {
        if (list_disk(tree, branch, hints)) return;
        branch->gone = true;
        // One that has just vanished is simply empty, until its parent hears of it.
        branch->failure = errno == ENOENT || errno == ENOTDIR || errno == ESTALE ? 0 : errno;
    } else if (branch->prefix && *branch->prefix) {
        g_autofree char *name = g_strndup(branch->prefix, strcspn(branch->prefix, "/"));
        slot_record(tree, branch, name, S_IFDIR, INDEX_ROOT);
    } else {
        const Index *index = &branch->layer->bundle->index;
        const IndexEntry *directory = &index->entries[branch->entry];
        for (uint32_t i = (uint32_t)directory->at; i < directory->at + directory->size; i++)
            slot_record(tree, branch, index_name(index, i), index->entries[i].mode & S_IFMT, i);
    }
}

void branch_refresh(Tree *tree, Branch *branch, const char *name, unsigned hints) {
    if (marker_classify(name) == NAME_PRIVATE) return;
    g_auto(FdLease) lease = branch_lease(tree, branch);
    struct stat status = {0};
    if (lease.fd < 0 || (fstatat(lease.fd, name, &status, AT_SYMLINK_NOFOLLOW) && errno != ENOENT)) return;
    Slot *slot = slot_record(tree, branch, name, status.st_mode & S_IFMT, 0);
    const Version *winner = slot ? slot_winner(slot) : NULL;
    // What happens to a hidden file concerns nobody, but every branch of a directory counts.
    if (winner &&
        (S_ISDIR(winner->type) || (winner->branch == branch && !strcmp(version_name(slot, winner), name))))
        slot_mark(slot, hints);
}

void branch_drop(Tree *tree, Branch *branch) {
    watch_stop(tree, branch);
    fd_pool_close(tree->store->fds, &branch->pooled);
    branch->dir = NULL;
    branch_unref(branch);
}
