// What each request tells the warmer, and what its reply must hold back.
#include "mount/warm.h"

#include "mount/helper.h"
#include "mount/push.h"
#include "mount/warm_thread.h"

#include <string.h>

#define QUICK_PUSH (512 * KIB)

// The directory of a file that was missed. Its ancestors go last: listing them finds its neighbours.
static void want_around(Warmer *warmer, Node *file) {
    Tree *tree = warmer->mount->tree;
    Node *directory = tree_hold_parent(tree, file);
    for (bool first = true; directory; first = false) {
        Node *parent = tree_hold_parent(tree, directory);
        if (!warm_enqueue(warmer, directory, first)) {
            tree_release(tree, directory);
            if (parent) tree_release(tree, parent);
            return;
        }
        directory = parent;
    }
}

// Starts where the program's walk did. Taking the last subdirectory first, we work towards the program
// from the other end, and so do nothing twice.
static void want_rest_of_walk(Warmer *warmer, Node *directory) {
    Tree *tree = warmer->mount->tree;
    Node *top = tree_hold_parent(tree, directory);
    for (Node *parent; top && (parent = tree_hold_parent(tree, top));) {
        bool walked = *tree_node_tag(parent) & DIRECTORY_LISTED;
        tree_release(tree, walked ? top : parent);
        if (!walked) break;
        top = parent;
    }
    if (top && !(*tree_node_tag(top) & DIRECTORY_LISTED && warm_enqueue(warmer, top, true)))
        tree_release(tree, top);
}

static Demand count_miss(Warmer *warmer, MissKind kind) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&warmer->lock);
    if (warmer->stopping) return warmer->demand;
    demand_count(&warmer->demand, kind);
    if (!warmer->busy && warmer->demand.entry_credit + warmer->demand.byte_credit)
        g_cond_signal(&warmer->changed);
    return warmer->demand;
}

static bool is_from_helper(const Warmer *warmer, fuse_req_t fuse) {
    const Helper *helper = warmer->mount->helper;
    return helper_made(helper, CHANNEL_WARM, fuse) || helper_made(helper, CHANNEL_REPLAY, fuse);
}

static bool can_push(const TreeEntry *entry) {
    return entry->node && S_ISREG(entry->status.st_mode) && entry->status.st_size;
}

// While a program loads files, its open then asks for attributes and gets the bytes with them. That is
// as many requests as a read would make, for a file of any size, and leaves the attributes cached.
bool warm_withholds_entry(Warmer *warmer, const TreeEntry *entry) {
    if (!can_push(entry)) return false;
    g_mutex_lock(&warmer->lock);
    bool loading = warm_goal(warmer) == DIRECTORY_FILLED;
    g_mutex_unlock(&warmer->lock);
    if (push_state(entry->node) == FILE_FRESH)
        push_change_state(entry->node, FILE_FRESH,
                          loading && tree_is_fixed(warmer->mount->tree, entry->node) ? FILE_WITHHELD
                                                                                     : FILE_EXPOSED);
    return push_state(entry->node) < FILE_EXPOSED;
}

bool warm_before_open(Warmer *warmer, const TreeEntry *entry, Pace pace, GError **error) {
    if (!entry->node || !S_ISREG(entry->status.st_mode)) return true;
    FileState state = push_state(entry->node);
    if (state > FILE_FRESH && state < FILE_EXPOSED) {
        Demand demand = count_miss(warmer, MISS_FILE);
        uint64_t length = state == FILE_WITHHELD && demand_wants_files(&demand)
                              ? demand_share(&demand, (uint64_t)entry->status.st_size)
                              : 0;
        want_around(warmer, entry->node);
        if (length && pace == PACE_QUICK && length > QUICK_PUSH) return fail_code(error, EWOULDBLOCK);
        if (length) push_file(warmer->mount, entry->node, length, pace == PACE_QUICK ? pace : PACE_GUESS);
    }
    return true;
}

void warm_saw_read(Warmer *warmer, fuse_req_t fuse, Node *file, uint64_t offset, size_t size) {
    if (offset == 0) push_change_state(file, FILE_EXPOSED, FILE_STARTED);
    if (is_from_helper(warmer, fuse)) return;
    if (offset == 0) {
        Demand demand = count_miss(warmer, MISS_FILE);
        if (demand_wants_files(&demand)) want_around(warmer, file);
    } else if (push_state(file) != FILE_STARTED) {
        count_miss(warmer, MISS_SCATTERED);
    } else if (size > SMALL_FILE) {
        count_miss(warmer, MISS_ONWARD);
    }
}

uint64_t warm_begin_listing(Warmer *warmer, fuse_req_t fuse, Node *directory, uint64_t offset,
                            WarmListing *listing) {
    *listing =
        (WarmListing){.warmer = warmer, .by_helper = helper_made(warmer->mount->helper, CHANNEL_WARM, fuse)};
    if (offset == 0) *tree_node_tag(directory) |= DIRECTORY_LISTED;
    if (offset == 0 && !listing->by_helper) {
        Demand demand = count_miss(warmer, MISS_LISTING);
        if (demand_wants_listings(&demand)) want_rest_of_walk(warmer, directory);
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&warmer->lock);
    listing->discovers = listing->by_helper || warm_goal(warmer) == DIRECTORY_FILLED;
    if (!listing->by_helper) return offset;
    listing->offset_flag = offset & HELPER_FIRST_PASS;
    for (const GList *link = warmer->sent.head; link && listing->offset_flag && !listing->job;
         link = link->next) {
        WarmJob *job = link->data;
        if (job && job->directory == directory && job->first_pass) listing->job = job;
    }
    return offset & ~HELPER_FIRST_PASS;
}

static void add_to_job(const WarmListing *listing, const char *name, const TreeEntry *entry) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&listing->warmer->lock);
    // The job is given up if the helper is killed in the middle of its request.
    if (!g_queue_find(&listing->warmer->sent, listing->job)) return;
    bool fixed = tree_listed_is_fixed(entry->node);
    push_change_state(entry->node, FILE_FRESH, fixed ? FILE_WITHHELD : FILE_EXPOSED);
    if (fixed && push_state(entry->node) == FILE_WITHHELD) {
        tree_hold_listed(entry->node);
        g_array_append_vals(listing->job->withheld, &(Withheld){entry->node, (uint64_t)entry->status.st_size},
                            1);
    } else if (push_state(entry->node) == FILE_EXPOSED && (!fixed || tree_listed_is_local(entry->node))) {
        g_string_append_len(listing->job->exposed, name, (gssize)strlen(name) + 1);
    }
}

bool warm_withholds_listed(WarmListing *listing, const char *name, const TreeEntry *entry) {
    if (listing->discovers) warm_discover(listing->warmer, entry, !listing->offset_flag);
    if (!S_ISREG(entry->status.st_mode)) return false;
    if (listing->job && can_push(entry) && entry->cacheable) add_to_job(listing, name, entry);
    push_change_state(entry->node, FILE_FRESH, FILE_EXPOSED);
    push_change_state(entry->node, FILE_PUSHED, FILE_STARTED);
    return push_state(entry->node) < FILE_EXPOSED;
}
