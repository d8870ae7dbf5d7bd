// Keeps a tree current with the disk, and tells a listener what to invalidate and what to announce.
#pragma once

#include "tree/tree.h"

typedef enum {
    NOTICE_NAME,       // what a name leads to
    NOTICE_ATTRIBUTES, // of a node
    NOTICE_CONTENT,    // a node's attributes and its bytes or listing
} NoticeKind;

// Something that a cache of the tree must drop. The nodes are only numbers: they may be gone already.
typedef struct {
    NoticeKind kind;
    const Node *parent; // may be NULL, with `name`, unless the kind is NOTICE_NAME
    const char *name;
    const Node *node;
} Notice;

typedef enum { EVENT_CREATE, EVENT_DELETE, EVENT_MODIFY, EVENT_ATTRIBUTES } EventKind;

// A finished change. It comes after its notices.
typedef struct {
    EventKind kind;
    mode_t type;
    char *path;
    bool own; // made through the tree; these are reported only while the tree is followed
    Node *parent;
    char *name;
    GPtrArray *former; // nodes that had this name and may still be open or watched, latest first
} Event;

// Called with the tree locked: these may only queue.
struct TreeListener {
    uint64_t (*notice)(void *context, const Notice *notice); // returns its number, counting from 1
    void (*event)(void *context, Event *event);              // to be passed to tree_event_free
    void *context;
};

void tree_event_free(Tree *tree, Event *event);
// Says that the notices up to this one have taken effect. Takes no lock.
void tree_notice_done(Tree *tree, uint64_t number);

// Readable when there are changes on disk to take in; -1 if nothing can be watched.
int tree_watch_fd(const Tree *tree);
// Takes in changes and does timed work. Returns when to call again at the latest, or 0 for no such time.
int64_t tree_poll(Tree *tree);
// Takes in all that has happened on disk so far, and reports it without the usual wait for more.
void tree_catch_up(Tree *tree);
// Follows the directory layers whose paths lead somewhere new, which tree_poll sees only while their parents
// stay.
void tree_find_directories(Tree *tree);
// Directories that cannot be watched, and are checked on every use instead.
unsigned tree_unwatched(Tree *tree);
// While it has followers, the tree reports changes everywhere, not only where it has been looked at.
void tree_follow(Tree *tree, bool follow);

// Replaces the layers, all at once. Compares the files that may differ first, which can take long.
// One thread at a time may call it.
bool tree_swap(Tree *tree, const GPtrArray *stack, GError **error);

// A nameless, empty node of some type.
void tree_phantom(Tree *tree, mode_t mode, TreeEntry *entry);
// Counts another lookup of a node that the caller holds.
void tree_lookup_again(Tree *tree, Node *node, TreeEntry *entry);
// Whether the node has lookups that were not forgotten.
bool tree_is_looked_up(Tree *tree, Node *node);

// Keeps a node alive without counting a lookup. A TreeVisitor may call tree_hold_listed.
void tree_hold(Tree *tree, Node *node);
void tree_hold_listed(Node *node);
void tree_release(Tree *tree, Node *node);
// NULL for the root, and for a node with no name.
Node *tree_hold_parent(Tree *tree, Node *node);
size_t tree_child_count(Tree *tree, Node *directory);
// Whether the node's bytes never change. The second is for a TreeVisitor.
bool tree_is_fixed(Tree *tree, const Node *node);
bool tree_listed_is_fixed(const Node *node);
// Whether reading a fixed node can cost no download.
bool tree_listed_is_local(const Node *node);
// A byte in each node that is the listener's own, and starts as 0.
_Atomic uint8_t *tree_node_tag(Node *node);
