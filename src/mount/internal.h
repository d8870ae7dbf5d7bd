// The parts of a running mount, for this folder alone. Each has its own lock. One may be taken while
// the tree's is held, and none is held while calling the tree.
#pragma once

#define FUSE_USE_VERSION 35

#include "mount/mount.h"
#include "tree/edit.h"
#include "tree/live.h"

#include <fuse_lowlevel.h>

typedef struct Control Control;
typedef struct Helper Helper;
typedef struct Loop Loop;
typedef struct Notifier Notifier;
typedef struct Launch Launch;
typedef struct Replay Replay;
typedef struct Stack Stack;
typedef struct Warmer Warmer;

typedef struct {
    _Atomic uint64_t requests, reads, bytes_served, bytes_written, bytes_warmed, errors, events;
} MountCounters;

typedef struct {
    const MountOptions *options;
    Store *store;
    Tree *tree;
    TreeListener listener;
    struct fuse_session *session;
    dev_t device; // identifies the mount; 0 until it is made, or if that cannot be told
    // Apart, so that a long copy-up or fsync delays no read, and a slow server nothing that is local.
    GThreadPool *readers, *editors, *downloaders;
    GMutex readers_lock; // keeps downloaders from `readers` once that has ended
    atomic_bool ending;
    bool answers_open, answers_opendir;
    int64_t started;
    MountCounters counters;

    Control *control;
    Helper *helper;
    Launch *launch;
    Loop *loop;
    Notifier *notifier;
    Replay *replay;
    Stack *stack;
    Warmer *warmer;
} Mount;

static inline Node *mount_node(const Mount *mount, fuse_ino_t id) {
    return id == FUSE_ROOT_ID ? tree_root(mount->tree) : (Node *)(uintptr_t)id;
}

static inline fuse_ino_t mount_node_id(const Mount *mount, const Node *node) {
    return node == tree_root(mount->tree) ? FUSE_ROOT_ID : (uintptr_t)node;
}
