// Puts a file's bytes into the kernel's cache before they are read.
//
// A push would overwrite a writer's pages, and no open is ever reported. So only a withheld file is
// pushed: one whose attributes the kernel was never allowed to cache, which makes it ask before any open.
// All calls are thread-safe.
#pragma once

#include "mount/internal.h"

// A regular file's tag.
typedef enum {
    FILE_FRESH, // the kernel has not heard of it
    FILE_WITHHELD,
    FILE_CLAIMED, // withheld, and a thread is pushing it
    FILE_STORING, // the same, and that thread is in the kernel
    FILE_PUSHED,  // withheld, and done
    FILE_EXPOSED, // it may be open
    FILE_STARTED, // exposed, and its start has been read or pushed
} FileState;

static inline FileState push_state(Node *file) {
    return *tree_node_tag(file);
}

static inline bool push_change_state(Node *file, FileState from, FileState to) {
    uint8_t expected = (uint8_t)from;
    return atomic_compare_exchange_strong(tree_node_tag(file), &expected, (uint8_t)to);
}

// Pushes the first `length` bytes of a withheld file, until it is exposed. Returns false if it pushed none.
bool push_file(Mount *mount, Node *file, uint64_t length, Pace pace);
// Before any reply that lets the kernel cache the file's attributes, or open it. Not from a TreeVisitor.
void push_expose(Node *file);
