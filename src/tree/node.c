#include "tree/internal.h"

#include "base/clock.h"
#include "base/limits.h"
#include "base/path.h"

#define DIRECTORY_SIZE 4096
#define PREFERRED_READ (128 * KIB)

// Starts with one hold.
Node *node_new(Tree *tree, mode_t mode, uint64_t ino) {
    Node *node = g_new(Node, 1);
    *node = (Node){.link.data = node, .ino = ino, .holds = 1, .mode = (uint16_t)mode};
    g_queue_push_tail_link(&tree->nodes, &node->link);
    return node;
}

static void *link_key(const DiskFile *file) {
    return GSIZE_TO_POINTER(file->status.st_ino);
}

static void unbind(Tree *tree, Node *node) {
    if (node->file) file_watch_end(tree, node);
    g_clear_pointer(&node->file, disk_file_unref);
    g_clear_pointer(&node->layer, layer_unref);
}

static void rebind(Tree *tree, Node *node, Layer *layer, DiskFile *file) {
    layer_ref(layer);
    unbind(tree, node);
    node->layer = layer;
    node->file = file;
}

void node_bind_file(Tree *tree, Node *node, Layer *layer, int fd, Access access) {
    rebind(tree, node, layer, disk_file_new(tree->store->fds, fd, access));
}

bool node_bind(Tree *tree, Node *node, const Slot *slot, int fd, Access access) {
    const Version *winner = slot_winner(slot);
    Layer *layer = winner->branch->layer;
    // Opened now, because nothing tells us when a program opens it, and it may be replaced before it is read.
    if (!layer->bundle && fd < 0 && (fd = branch_open_version(tree, slot, winner)) < 0) return false;
    DiskFile *file = fd < 0 ? NULL : disk_file_new(tree->store->fds, fd, access);
    // The kernel answers EIO for ever for an inode that it has seen change its type.
    if (file && (file->status.st_mode & S_IFMT) != winner->type) {
        disk_file_unref(file);
        errno = ENOENT;
        return false;
    }
    rebind(tree, node, layer, file);
    node->entry = winner->entry;
    node->mtime = slot->shown.mtime;
    return true;
}

void node_attach(Slot *slot, Node *node) {
    slot->node = node;
    slot->shown.ino = node->ino;
    slot->link = (GSList){slot, NULL};
    node->slots = g_slist_concat(node->slots, &slot->link);
    if (slot->dir) slot->dir->node->holds++;
}

// Hard links must be one node, or each name would have its own cached pages.
void node_note_links(Tree *tree, Node *node) {
    if (!node_is_loose(node) || S_ISDIR(node->mode)) return;
    g_hash_table_insert(tree->loose_files, link_key(node->file), node);
    if (node->has_links || (node->file->status.st_nlink < 2 && !node->slots->next)) return;
    node->has_links = true;
    node->holds++;
}

static void forget_links(Tree *tree, const Node *node) {
    if (node->file && g_hash_table_lookup(tree->loose_files, link_key(node->file)) == node)
        g_hash_table_remove(tree->loose_files, link_key(node->file));
}

static Node *twin_of(Tree *tree, const Node *node) {
    if (!node_is_loose(node) || node->file->status.st_nlink < 2) return NULL;
    Node *twin = g_hash_table_lookup(tree->loose_files, link_key(node->file));
    g_auto(FdLease) still_there = twin ? disk_file_lease(tree, twin, ACCESS_PATH) : FD_LEASE_NONE;
    return still_there.fd >= 0 && twin->mode == node->mode &&
                   twin->file->status.st_dev == node->file->status.st_dev
               ? twin
               : NULL;
}

Node *node_of_slot(Tree *tree, Slot *slot) {
    if (slot->node) {
        slot->node->holds++;
        return slot->node;
    }
    Node *node = node_new(tree, slot->shown.type, slot->shown.ino);
    if (!node_bind(tree, node, slot, -1, ACCESS_PATH)) {
        int cause = errno;
        node_release(tree, node);
        errno = cause;
        return NULL;
    }
    Node *twin = twin_of(tree, node);
    if (twin) {
        node_release(tree, node);
        (node = twin)->holds++;
    }
    node_attach(slot, node);
    node_note_links(tree, node);
    // The index has the link count of a directory that is one bundle's alone. Others must be listed, and
    // watched.
    if (slot->dir && S_ISDIR(node->mode) && (node->file || slot->top->below || node->entry == INDEX_ROOT))
        dir_load(tree, node, false);
    return node;
}

static void leave_slot(Tree *tree, Slot *slot) {
    if (slot->dir) node_release(tree, slot->dir->node);
}

void node_detach(Tree *tree, Slot *slot, bool retire) {
    Node *node = g_steal_pointer(&slot->node);
    node->holds++;
    if (S_ISDIR(node->mode) && node->dir && !node->slots->next) node->dir->last_path = dir_path(node->dir);
    node->slots = g_slist_remove_link(node->slots, &slot->link);
    if (!node->slots) {
        if (node->file) node->file->pin = fd_pool_lease(node->file->pool, &node->file->pooled);
        forget_links(tree, node);
        node->holds -= node->has_links;
        node->has_links = false;
        if (retire) {
            node->retired_from = slot;
            slot->retired = g_slist_prepend(slot->retired, node);
            slot->dir->node->holds++;
        }
        if (node->dir) dir_kill(tree, node->dir);
    }
    leave_slot(tree, slot);
    node_release(tree, node);
}

void node_end_retirement(Tree *tree, Node *node) {
    Slot *slot = g_steal_pointer(&node->retired_from);
    slot->retired = g_slist_remove(slot->retired, node);
    leave_slot(tree, slot);
}

void node_destroy(Tree *tree, Node *node) {
    if (node->dir) dir_free(tree, node->dir);
    forget_links(tree, node);
    unbind(tree, node);
    g_queue_unlink(&tree->nodes, &node->link);
    g_free(node);
}

void node_release(Tree *tree, Node *node) {
    if (--node->holds || node->lookups) return;
    const GSList *slots = node->slots;
    Slot *retired_from = node->retired_from;
    Node *source = node->expansion ? template_free(tree, node) : NULL;
    tree->has_unloaded |= node->dir && slots;
    if (retired_from) retired_from->retired = g_slist_remove(retired_from->retired, node);
    node_destroy(tree, node);
    for (const GSList *link = slots, *next; link; link = next) {
        next = link->next; // the slot may go with its directory
        ((Slot *)link->data)->node = NULL;
        leave_slot(tree, link->data);
    }
    if (retired_from) leave_slot(tree, retired_from);
    if (source) node_release(tree, source);
}

static void describe_member(const Node *node, struct stat *status) {
    const IndexEntry *entry = layer_entry(node->layer, node->entry);
    status->st_mode = S_ISLNK(entry->mode) ? S_IFLNK | 0777 : entry->mode; // as any copy of it would have
    status->st_nlink = S_ISDIR(entry->mode) ? 2 + entry->count : 1;
    status->st_mtim = node->mtime ? clock_to_timespec(node->mtime) : index_mtime(entry);
    status->st_atim = status->st_ctim = status->st_mtim;
    if (S_ISCHR(entry->mode) || S_ISBLK(entry->mode)) status->st_rdev = entry->at;
    if (!S_ISREG(entry->mode) && !S_ISLNK(entry->mode)) return;
    bool sparse = S_ISREG(entry->mode) && entry->sparse;
    uint64_t stored = sparse ? 0 : entry->size;
    for (uint32_t i = 0; sparse && i < entry->count; i++)
        stored += node->layer->bundle->index.extents[entry->at + i].length;
    status->st_size = (off_t)entry->size;
    status->st_blocks = (blkcnt_t)((stored + 511) / 512);
}

void node_describe(Tree *tree, Node *node, TreeEntry *entry) {
    struct stat *status = &entry->status;
    const Slot *slot = node_slot(node);
    *entry = (TreeEntry){node, {.st_mode = node->mode, .st_nlink = 1}, .cacheable = true};
    if (node->file) {
        g_auto(FdLease) lease = disk_file_lease(tree, node, ACCESS_PATH);
        if (fstat(lease.fd, status)) *status = node->file->status;
        if (node->file->own && node->file->ctime_shown.tv_sec && io_same_version(status, &node->file->status))
            status->st_ctim = node->file->ctime_shown;
        const FileWatch *watch = &node->file->watch;
        if (!watch->number) file_watch_request(tree, node);
        // An answer that is not cacheable waits for its barrier, so that no open gets ahead of it.
        if (watch->has_writer || (watch->lapsed && node->barrier > tree->notices_done))
            entry->cacheable = false;
        // A change under another name must show at once, and may be of a name that is not ours.
        if (!S_ISDIR(node->mode) && status->st_nlink > 1) entry->cacheable = false;
    } else if (node->layer) {
        describe_member(node, status);
    } else if (node->expansion) {
        template_describe(node, status);
        entry->cacheable = false;
    }
    if (!node_is_loose(node)) {
        status->st_uid = tree->uid;
        status->st_gid = tree->gid;
        status->st_mode &= ~(mode_t)(S_ISUID | S_ISGID);
        if (node->file) status->st_nlink = 1;
        if (node->layer && !slot) status->st_nlink = 0;
    }
    if (S_ISDIR(node->mode)) {
        if (node->dir) status->st_nlink = slot ? 2 + node->dir->subdirectories : 0;
        if (node->dir && node->dir->relisted_at.tv_sec &&
            clock_same(status->st_mtim, node->dir->relisted_over))
            status->st_mtim = status->st_ctim = node->dir->relisted_at;
        status->st_size = DIRECTORY_SIZE;
        status->st_blocks = DIRECTORY_SIZE / 512;
    }
    status->st_ino = node->ino;
    status->st_blksize = PREFERRED_READ;
    if ((slot && slot->dir && slot->dir->unwatched) || (node->dir && node->dir->unwatched))
        entry->cacheable = false;
    // Fresh attributes would let the kernel into the directory while other spellings are still cached there.
    if (tree->options.ignore_case && node->dir && node->barrier > tree->notices_done)
        entry->cacheable = false;
    entry->barrier = node->barrier;
}

char *node_path(const Node *node) {
    const Slot *slot = node_slot(node);
    if (!slot || !slot->dir) return slot ? g_strdup("") : NULL;
    g_autofree char *parent = node_path(slot->dir->node);
    return parent ? path_join(parent, slot_name(slot)) : NULL;
}
