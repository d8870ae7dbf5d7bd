// Finds the changes to a file on disk that its directory's watch does not report: those made through a hard
// link elsewhere, and through a mapping.
//
// A file that has been described or read is inspected soon afterwards, off the path of any request. It gets
// a watch of its own, which tells when it is linked or opened. No event tells of a write to a mapping, so
// while another program has the file open for writing, its cached pages are dropped soon after each read.
// A file that cannot have a watch loses its cached attributes instead, and is checked at its next use.
#include "tree/internal.h"

#include "base/clock.h"

#include <sys/inotify.h>

// Inspections wait for a pause in the use of files, but not for ever.
#define PAUSE (50 * MILLISECOND)
#define LONGEST_WAIT (5 * SECOND)
// Few enough that a request waits little.
#define INSPECTIONS_AT_ONCE 16
// The rest of the user's watches are left for directories, and for other programs.
#define SHARE_OF_WATCHES 4

static unsigned most_watches(Tree *tree) {
    g_autofree char *text = NULL;
    if (!tree->most_file_watches &&
        g_file_get_contents("/proc/sys/fs/inotify/max_user_watches", &text, NULL, NULL))
        tree->most_file_watches = (unsigned)strtoul(text, NULL, 10) / SHARE_OF_WATCHES;
    return tree->most_file_watches;
}

void file_watch_request(Tree *tree, Node *node) {
    FileWatch *watch = &node->file->watch;
    if (watch->link.data || !S_ISREG(node->mode) || !tree->options.listener) return;
    watch->link.data = node;
    watch->requested = clock_now();
    g_queue_push_tail_link(&tree->uninspected, &watch->link);
}

static void withdraw_request(Tree *tree, FileWatch *watch) {
    if (g_steal_pointer(&watch->link.data)) g_queue_unlink(&tree->uninspected, &watch->link);
}

static GSList *nodes_on(const Tree *tree, int number) {
    return g_hash_table_lookup(tree->file_watches, GINT_TO_POINTER(number));
}

static void leave_watch(Tree *tree, Node *node) {
    int number = node->file->watch.number;
    if (!number) return;
    node->file->watch.number = 0;
    GSList *others = g_slist_remove_link(nodes_on(tree, number), &node->file->watch.sharing);
    if (others) {
        g_hash_table_insert(tree->file_watches, GINT_TO_POINTER(number), others);
        return;
    }
    g_hash_table_remove(tree->file_watches, GINT_TO_POINTER(number));
    if (!tree->closing) inotify_rm_watch(tree->inotify, number);
    tree->ended_watches++;
}

void file_watch_end(Tree *tree, Node *node) {
    withdraw_request(tree, &node->file->watch);
    leave_watch(tree, node);
}

// No more than is needed: two events for each write would fill the queue, where one is merged with the last.
static uint32_t wanted_events(const FileWatch *watch) {
    return IN_ATTRIB | IN_CLOSE_WRITE | (watch->has_pages ? IN_OPEN : 0) | (watch->linked ? IN_MODIFY : 0);
}

static void start_watch(Tree *tree, Node *node, int fd) {
    FileWatch *watch = &node->file->watch;
    uint32_t events = wanted_events(watch);
    if (watch->number && !(events & ~watch->events)) return;
    int number = inotify_add_watch(tree->inotify, fd_path(fd).text, events | IN_MASK_ADD);
    if (number != watch->number) leave_watch(tree, node);
    if (number < 0) return;
    if (!watch->number) {
        watch->sharing = (GSList){node, nodes_on(tree, number)};
        g_hash_table_insert(tree->file_watches, GINT_TO_POINTER(number), &watch->sharing);
    }
    watch->number = number;
    watch->events = events;
}

static void drop_pages(Tree *tree, Node *node) {
    node->file->watch.has_pages = false;
    node->generation++;
    node->barrier = notice_node(tree, NOTICE_CONTENT, node);
}

static void report_change(Tree *tree, Node *node, unsigned hints) {
    Slot *slot = node_slot(node);
    if (slot) {
        slot_mark(slot, hints);
        dir_settle(tree, slot->dir);
    } else if (hints != HINT_ATTRIBUTES) {
        drop_pages(tree, node);
    }
}

static FdLease lease_to_check(Tree *tree, Node *node) {
    const FileWatch *watch = &node->file->watch;
    return disk_file_open(tree, node, watch->has_pages || watch->has_writer ? ACCESS_READ : ACCESS_PATH);
}

static void check(Tree *tree, Node *node, int fd) {
    DiskFile *file = node->file;
    FileWatch *watch = &file->watch;
    struct stat now;
    if (file->busy || fstat(fd, &now)) return;
    bool changed = !io_same_version(&now, &file->status);
    watch->linked |= now.st_nlink > 1 || changed; // a link that has gone again may still be open
    if (changed) {
        bool written = now.st_size != file->status.st_size || !clock_same(now.st_mtim, file->status.st_mtim);
        report_change(tree, node, written ? HINT_FINISHED : HINT_ATTRIBUTES);
        if (!node->slots) file->status = now;
    }
    if (file->access != ACCESS_READ) return; // if we are a writer, it is inspected when we cease to be
    bool had_writer = watch->has_writer;
    // A mapping keeps its file open. A network filesystem gives the same answer when it just cannot tell.
    watch->has_writer = io_fd_has_writer(fd) && !io_is_remote(fd);
    if (watch->has_pages && (had_writer || watch->has_writer)) drop_pages(tree, node);
}

static void inspect(Tree *tree, Node *node) {
    FileWatch *watch = &node->file->watch;
    bool has_room = watch->number || g_hash_table_size(tree->file_watches) < most_watches(tree);
    g_auto(FdLease) lease = has_room ? lease_to_check(tree, node) : FD_LEASE_NONE;
    if (lease.fd >= 0) {
        start_watch(tree, node, lease.fd);
        watch_take_queued(tree); // the event of our own open must not ask for another inspection
    }
    withdraw_request(tree, watch);
    if (lease.fd >= 0) check(tree, node, lease.fd);
    watch->lapsed = !watch->number;
    if (watch->lapsed)
        notice_node(tree, NOTICE_ATTRIBUTES, node);
    else if (lease.fd >= 0 && wanted_events(watch) & ~watch->events)
        file_watch_request(tree, node);
}

void file_watch_check(Tree *tree, Node *node) {
    const FileWatch *watch = node->file ? &node->file->watch : NULL;
    if (!watch || !(watch->has_writer || (watch->lapsed && !watch->link.data))) return;
    node->holds++;
    FdLease lease = lease_to_check(tree, node);
    if (lease.fd >= 0) check(tree, node, lease.fd);
    fd_lease_end(&lease);
    node_release(tree, node);
}

int64_t file_watch_due(const Tree *tree) {
    if (!tree->uninspected.length) return 0;
    const Node *first = tree->uninspected.head->data, *last = tree->uninspected.tail->data;
    return MIN(first->file->watch.requested + LONGEST_WAIT, last->file->watch.requested + PAUSE);
}

void file_watch_inspect(Tree *tree, int64_t now) {
    for (guint left = now == INT64_MAX ? tree->uninspected.length : INSPECTIONS_AT_ONCE;
         left && tree->uninspected.length && file_watch_due(tree) <= now; left--) {
        Node *node = tree->uninspected.head->data;
        node->holds++;
        inspect(tree, node);
        node_release(tree, node);
    }
}

void file_watch_apply(Tree *tree, int number, unsigned hints, bool ended) {
    g_autoptr(GSList) nodes = g_slist_copy(nodes_on(tree, number));
    for (const GSList *link = nodes; link; link = link->next) ((Node *)link->data)->holds++;
    for (const GSList *link = nodes; link; link = link->next) {
        Node *node = link->data;
        if (ended) leave_watch(tree, node);
        // Where times move in ticks, an inspection would not see a second write within one.
        if (node->file->watch.linked && hints & (HINT_WRITING | HINT_FINISHED) && node->slots)
            report_change(tree, node, hints);
        file_watch_request(tree, node);
        node_release(tree, node);
    }
}

void file_watch_request_all(Tree *tree) {
    GHashTableIter watches;
    g_hash_table_iter_init(&watches, tree->file_watches);
    for (void *nodes; g_hash_table_iter_next(&watches, NULL, &nodes);)
        for (const GSList *link = nodes; link; link = link->next) file_watch_request(tree, link->data);
}
