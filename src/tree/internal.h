// The parts of a tree, for this folder alone. `Tree.lock` guards all of them, and every function here
// is called with it held unless it says otherwise.
//
// A Dir merges Branches, one for each layer that has that directory. Each name in it has a Slot, which
// chains the Versions that the branches offer, topmost first, and remembers what it last showed.
// Whatever changes a Version marks the slot; settling then compares, and reports the difference.
#pragma once

#include "base/io.h"
#include "bundle/folder.h"
#include "tree/live.h"
#include "tree/marker.h"

#include <fcntl.h>

#define TYPE_MARKER ((mode_t)S_IFMT)
#define TREE_LOCKED(tree) G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&(tree)->lock)

typedef struct Branch Branch;
typedef struct Version Version;
typedef struct Slot Slot;
typedef struct Dir Dir;
typedef struct Pending Pending;
typedef struct Expansion Expansion;
typedef struct Unsynced Unsynced;

// One layer's directory. Above the root, each layer has an anchor: a branch with no Dir.
struct Branch {
    Layer *layer;
    Dir *dir;           // NULL once dropped
    Branch *parent;     // counted reference; NULL in an anchor
    char *name;         // in `parent`
    const char *prefix; // what is left of the layer's prefix; "" at the layer's root, NULL below it
    uint64_t ino_base;  // plus an entry's number gives its inode number
    uint32_t entry;
    unsigned order; // in the Dir, 0 being topmost
    bool opaque, wanted;
    GHashTable *long_markers;
    // In a directory layer:
    PooledFd pooled;
    struct stat listed; // when it was last listed
    bool listing_is_racy;
    bool gone;      // deleted on disk, or never read
    int failure;    // errno of a failed listing
    int watch;      // 0 for none
    bool unwatched; // a watch was wanted, and could not be had
    Branch *next_on_watch;
};

struct Version {
    Version *below;
    Branch *branch;
    Branch *child; // counted reference, for a directory that is loaded
    char *name;    // NULL when it is the slot's key
    uint32_t entry;
    mode_t type; // S_IFMT bits, or TYPE_MARKER
};

// Why a slot is to be settled.
enum {
    HINT_LOOK = 1 << 0,     // no more than that it may differ
    HINT_RELISTED = 1 << 1, // a version came or went
    HINT_WRITING = 1 << 2,  // written to, or created, by someone who may go on
    HINT_FINISHED = 1 << 3, // closed after writing, or moved into place
    HINT_ATTRIBUTES = 1 << 4,
    HINT_RESCAN = 1 << 5, // events were lost
};

struct Slot {
    Dir *dir; // NULL for the root's
    Version *top, *bottom;
    Node *node;
    GSList link;     // in its node's `slots`; GLib's own links would keep freed pages of the heap in use
    GSList *retired; // nodes that were replaced from outside, and are not forgotten yet
    Pending *pending;
    struct {
        Layer *layer; // NULL when absent
        char *name;   // NULL when it is the key
        uint64_t ino;
        int64_t mtime; // in place of a bundle's, or 0
        uint32_t entry;
        uint16_t type;
    } shown;
    uint32_t position; // in listings
    uint8_t hints;
    char key[];
};

struct Dir {
    Node *node;
    GPtrArray *branches; // topmost first
    GHashTable *slots;   // by key
    GPtrArray *ordered;  // by position
    GPtrArray *marked;   // slots with hints
    char *last_path;     // once it has lost its name
    // When a name last came or went in a layer that does not give the directory its mtime, and that mtime.
    struct timespec relisted_at, relisted_over;
    uint32_t next_position, shown_count, subdirectories;
    uint32_t sweep_at;  // a number of slots, which names that go bring nearer
    uint32_t unwatched; // branches
    int failure;
    bool loading, needs_restack, has_long_markers;
    bool pinned; // it knows something that could not be worked out again, so it holds its node
};

typedef enum { ACCESS_PATH, ACCESS_READ, ACCESS_WRITE } Access;

// What file_watch.c knows of a regular file.
typedef struct {
    GList link;        // in Tree.uninspected, while its data is the node
    int64_t requested; // when it joined that queue
    GSList sharing;    // in Tree.file_watches
    int number;        // of its inotify watch, or 0
    uint32_t events;
    bool has_pages;  // its bytes may be cached
    bool has_writer; // another program has it open for writing
    bool linked;     // it may be written under a name that is not watched
    bool lapsed;     // it could not have a watch
} FileWatch;

// A file of a directory layer. Reference-counted, so that a reader can use it outside the lock.
typedef struct {
    FdPool *pool;
    PooledFd pooled;
    Access access;
    FdLease pin;                 // once no name leads to it
    struct stat status;          // as last reported
    bool own;                    // that status is the result of a change made through the tree
    unsigned busy;               // such changes under way
    struct timespec ctime_shown; // if not 0, stands for the ctime of such a status
    int64_t touched;             // when the last one ended, while in Tree.recent
    bool name_unsynced, copy_unsynced;
    FileWatch watch;
} DiskFile;

struct Node {
    GList link; // in Tree.nodes
    uint64_t ino, lookups, barrier;
    unsigned holds;      // slots of its Dir with nodes, and others' references
    uint32_t generation; // counts changes of content
    GSList *slots;       // more than one only for hard links in the loose directory
    Slot *retired_from;
    Dir *dir;       // once loaded
    Layer *layer;   // NULL in a phantom or an expansion
    DiskFile *file; // in a directory layer
    Expansion *expansion;
    int64_t mtime; // as in Slot
    uint32_t entry;
    uint16_t mode; // the type, and a phantom's permissions
    bool copying;
    bool has_links; // then it holds itself, to keep one inode number for all its names
    _Atomic uint8_t tag;
};

struct Tree {
    GMutex lock;
    GCond copied;
    Store *store;
    TreeOptions options;
    uid_t uid;
    gid_t gid;
    GPtrArray *stack;
    Layer *loose;
    Slot *root_slot;
    Node *root, *case_probe;
    GQueue nodes;
    uint64_t next_ino;
    GHashTable *moved_inos;  // taken along by renamed directories, so not to be derived again
    GHashTable *loose_files; // nodes with names, by their inode on disk
    bool has_unloaded, closing;
    unsigned followers;
    GHashTable *unchanged; // during a swap: old IndexEntry to the new one with the same bytes

    int inotify;
    GHashTable *watches;      // first Branch, by watch descriptor
    GHashTable *roots;        // by directory layer
    GHashTable *file_watches; // lists of nodes, by watch descriptor
    GQueue uninspected;
    unsigned most_file_watches;
    unsigned ended_watches; // each has left an event in the queue
    bool loose_is_gone;
    unsigned unwatched;
    int64_t in_step_at; // file time before which no change was missed
    GQueue pending;
    int64_t pending_due;
    GQueue recent; // nodes lately changed through the tree
    int64_t recent_due;
    _Atomic uint64_t notices_done;
    GHashTable *spellings;
    unsigned spelling_count;
    GQueue expansions;
    GHashTable *expansions_by_name;
    Unsynced *unsynced;
};

// slot.c: the versions of one name

Slot *slot_new(Dir *dir, const char *key);
void slot_free(Slot *slot);
Slot *slot_find(const Tree *tree, const Dir *dir, const char *name);
void slot_mark(Slot *slot, unsigned hints);
// The version to show, or NULL.
Version *slot_winner(const Slot *slot);
// `version` if it is neither a marker nor hidden by a long one; otherwise NULL.
Version *slot_visible(const Slot *slot, Version *version);
Branch *slot_long_marker_over(const Slot *slot, const Version *version);
void version_free(Version *version);
void slot_insert(Slot *slot, Version *version);
void slot_drop_versions(Slot *slot, const Branch *branch);
// Records that a branch has `name`, which may be a marker's, or with a `type` of 0 that it has not.
// Returns the slot concerned, if there is one.
Slot *slot_record(Tree *tree, Branch *branch, const char *name, mode_t type, uint32_t entry);

static inline const char *version_name(const Slot *slot, const Version *version) {
    return version->name ? version->name : slot->key;
}

static inline const char *slot_name(const Slot *slot) {
    return slot->shown.name ? slot->shown.name : slot->key;
}

// branch.c: one layer's directory

Branch *branch_new_anchor(Layer *layer, uint64_t ino_base);
Branch *branch_new(const Slot *slot, const Version *version, Dir *dir);
void branch_unref(Branch *branch);
void branch_move(Branch *branch, Branch *parent, const char *name);
// Records all its names. Listing again records what has changed.
void branch_list(Tree *tree, Branch *branch, unsigned hints);
// Looks at one name on disk again.
void branch_refresh(Tree *tree, Branch *branch, const char *name, unsigned hints);
void branch_drop(Tree *tree, Branch *branch);
// Whether its name still leads to it.
bool branch_is_current(Tree *tree, Branch *branch);
// These leave the cause in errno.
FdLease branch_lease(Tree *tree, Branch *branch);
int branch_open_version(Tree *tree, const Slot *slot, const Version *version);
bool branch_stat_version(Tree *tree, const Slot *slot, const Version *version, struct stat *status);

static inline bool branch_is_on_disk(const Branch *branch) {
    return !branch->layer->bundle && branch->parent && !(branch->prefix && *branch->prefix);
}

// dir.c: merging branches

// Loads the node's directory on first use. It may have a `failure`.
Dir *dir_load(Tree *tree, Node *node, bool announce);
// The same, but checks what cannot be watched, and fails if the listing is not complete.
Dir *dir_get(Tree *tree, Node *node, GError **error);
void dir_load_all(Tree *tree, Node *node, bool only_known);
// Brings the branches in line with the directory's slot, and settles the result.
void dir_restack(Tree *tree, Dir *dir);
void dir_settle(Tree *tree, Dir *dir);
void dir_pin(Dir *dir);
// Frees unused slots now and then. The caller holds no pointer to one.
void dir_tidy(Dir *dir);
// Where it is, or last was.
char *dir_path(const Dir *dir);
// Empties a directory that has lost its name.
void dir_kill(Tree *tree, Dir *dir);
void dir_free(Tree *tree, Dir *dir);

// settle.c: from marked slots to notices and events

void slot_settle(Tree *tree, Slot *slot);
// Shows the winner and reports nothing, as after a change made through the tree.
void slot_accept(Tree *tree, Slot *slot);
// Before what it shows moves elsewhere with its inode number.
void slot_reserve_ino(Tree *tree, const Slot *slot);

// node.c: identities

Node *node_new(Tree *tree, mode_t mode, uint64_t ino);
// The node of a shown slot, with a hold. NULL, with errno, if the file on disk is not what was listed.
Node *node_of_slot(Tree *tree, Slot *slot);
// Makes the node stand for the winner of a slot. `fd`, if not -1, is that file open with `access`.
// If the name has gone, or is now of another type, it fails and the node stays as it was.
bool node_bind(Tree *tree, Node *node, const Slot *slot, int fd, Access access);
void node_bind_file(Tree *tree, Node *node, Layer *layer, int fd, Access access);
void node_attach(Slot *slot, Node *node);
// Takes a name from its node. A node left with none stays usable; with `retire`, events still reach it.
void node_detach(Tree *tree, Slot *slot, bool retire);
void node_end_retirement(Tree *tree, Node *node);
void node_note_links(Tree *tree, Node *node);
void node_release(Tree *tree, Node *node);
void node_destroy(Tree *tree, Node *node);
void node_describe(Tree *tree, Node *node, TreeEntry *entry);
char *node_path(const Node *node);

static inline Slot *node_slot(const Node *node) {
    return node->slots ? node->slots->data : NULL;
}

static inline bool node_is_loose(const Node *node) {
    return node->layer && node->layer->loose;
}

static inline const IndexEntry *layer_entry(const Layer *layer, uint32_t entry) {
    return &layer->bundle->index.entries[entry];
}

// disk_file.c: descriptors of files in directory layers

DiskFile *disk_file_new(FdPool *pool, int fd, Access access);
void disk_file_unref(DiskFile *file);
// Leaves the cause in errno, which is ESTALE if the file is out of reach.
FdLease disk_file_open(Tree *tree, Node *node, Access access);
// The same, for bytes that may then be cached.
FdLease disk_file_lease(Tree *tree, Node *node, Access access);
// Around each change made through the tree, so that its inotify event is not taken for another's.
void disk_file_begin_change(Tree *tree, Node *node, int fd);
void disk_file_end_change(Tree *tree, Node *node, int fd);
// Ends one that is the tree's own business, and must not make the file look changed.
void disk_file_end_hidden_change(Tree *tree, Node *node, int fd);
// For a change, already made, of the file's names.
void disk_file_renamed(Tree *tree, Node *node);
// Gives up write access to files that were left alone. Returns their nodes, each with a hold.
GPtrArray *disk_file_retire_idle(Tree *tree, int64_t now);

// content.c: bytes

// What a node stood for at one moment; usable without the lock.
typedef struct {
    Layer *layer;
    uint32_t entry;
    DiskFile *file;
    FdLease lease;
} Content;

bool content_take(Tree *tree, Node *node, Content *content, GError **error);
ssize_t content_read(const Content *content, void *buffer, size_t length, uint64_t offset, Pace pace,
                     GError **error);
// Copies at most `length` bytes.
bool content_copy(const Content *content, int fd, uint64_t length, GError **error);
// Of two files of `size` bytes. Called without the lock.
bool content_compare(const Content *a, const Content *b, uint64_t size, bool *same, GError **error);
char *content_read_link(const Content *content, GError **error);
void content_clear(Content *content);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Content, content_clear)

// notices.c and events.c: what the listener hears

uint64_t notice_node(Tree *tree, NoticeKind kind, const Node *node);
uint64_t notice_name(Tree *tree, const Node *parent, const char *name);
// Under every spelling that may be cached, but for `except`.
void notice_slot(Tree *tree, Slot *slot, const char *except);
void notice_spelling(Tree *tree, const Node *parent, const char *name);
GHashTable *notice_spellings_new(void);

typedef enum { CHANGE_NONE, CHANGE_ATTRIBUTES, CHANGE_CONTENT, CHANGE_IDENTITY } Change;

// Called before the slot shows the change. Changes within `delay` make one event.
void events_note(Tree *tree, Slot *slot, Change change, int64_t delay);
void events_note_own(Tree *tree, Slot *slot, Change change);
// Puts what is pending in a directory that is gone ahead of whatever takes its place.
void events_hasten(Tree *tree, const Dir *dir);
void events_flush(Tree *tree, int64_t now);

// watch.c: inotify

void watch_start(Tree *tree, Branch *branch, int fd);
void watch_stop(Tree *tree, Branch *branch);
// Takes in the events that are waiting. A change starts with this, so as not to build on what is gone.
void watch_take_queued(Tree *tree);
// Looks at everything on disk again.
void watch_rescan(Tree *tree);

// file_watch.c: changes that a directory's watch does not report

// Has a node with a DiskFile inspected soon.
void file_watch_request(Tree *tree, Node *node);
void file_watch_request_all(Tree *tree);
// When file_watch_inspect has work, or 0.
int64_t file_watch_due(const Tree *tree);
// Does a few of the inspections that are due, or with INT64_MAX all.
void file_watch_inspect(Tree *tree, int64_t now);
// Before an answer about a node. Checks its file if no event would have told of a change.
void file_watch_check(Tree *tree, Node *node);
void file_watch_apply(Tree *tree, int number, unsigned hints, bool ended);
// Before the node loses its DiskFile.
void file_watch_end(Tree *tree, Node *node);

// roots.c: the top directories of directory layers

GHashTable *roots_new(void);
// When a layer joins or leaves the stack.
void roots_update(Tree *tree, Layer *layer, bool in_stack);
// Takes in a root that a watch has reported under `name`, or with NULL any root. Returns whether one is new.
bool roots_check(Tree *tree, int watch, const char *name);
// Makes the loose directory again after it was removed.
void roots_restore_loose(Tree *tree);

// loose.c: the loose directory's side of a Dir

// A loose directory, open for work that its own mode may not allow, or that should leave no trace in its
// times.
typedef struct {
    FdLease lease;
    struct stat before;
    bool widened, keep_times;
} LooseDir;

// The descriptor stays the caller's.
LooseDir loose_enter_fd(int fd);
// These leave the cause in errno.
bool loose_enter(Tree *tree, Branch *branch, bool keep_times, LooseDir *entered);
void loose_leave(LooseDir *entered);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LooseDir, loose_leave)
bool loose_put_marker(Tree *tree, Branch *branch, const char *marker, bool keep_times);
bool loose_create_empty(int dir_fd, const char *name);
// A FolderFilter that leaves out the bookkeeping at the top of the loose directory.
bool loose_is_not_private(void *context, const FolderEntry *entry);
// The directory's branch in the loose layer, made along with its parents if need be.
Branch *loose_branch(Tree *tree, Node *directory, GError **error);

// copy_up.c and unsynced.c: from a lower layer into the loose one

#define COPY_ALL UINT64_MAX

// Makes a node loose, keeping its first `length` bytes. At PACE_WAIT these drop the lock for a while.
// With `durable`, the copy is on disk before this returns.
bool copy_up(Tree *tree, Node *node, uint64_t length, bool durable, Pace pace, GError **error);
bool copy_up_all(Tree *tree, Node *directory, Pace pace, GError **error);

// Deals with what a crash left behind. Called without the lock, as is unsynced_free.
Unsynced *unsynced_new(Tree *tree, GError **error);
void unsynced_free(Unsynced *unsynced);
// Whether copies are being synced together just now; at PACE_WAIT, starts that if they come in a burst.
bool unsynced_is_open(Unsynced *unsynced, Pace pace);
// Marks a finished copy as one to be synced with the others. If it fails, the caller syncs it.
bool unsynced_admit(Unsynced *unsynced, Node *node, int fd);
// These drop the lock.
bool unsynced_settle_file(Tree *tree, Node *node, GError **error);
bool unsynced_settle_all(Unsynced *unsynced, Pace pace, GError **error);

// template.c: expansions. These two are called without the lock.

bool template_lookup(Tree *tree, Node *parent, const char *name, Pace pace, TreeEntry *entry, GError **error);
ssize_t template_read(Tree *tree, Node *node, void *buffer, size_t length, uint64_t offset, Pace pace,
                      GError **error);
void template_describe(const Node *node, struct stat *status);
// Returns the source node, whose hold passes to the caller.
Node *template_free(Tree *tree, Node *node);

// tree.c and lookup.c

// Gives the root's slot a version for each layer.
void tree_anchor(Tree *tree, const GPtrArray *stack);
// The node that a name shows, with a hold, or NULL with no error if there is none.
bool lookup_node(Tree *tree, Node *parent, const char *name, Slot **slot, Node **node, GError **error);
// Turns a hold into a lookup.
void lookup_hand_out(Tree *tree, Node *node, TreeEntry *entry);
