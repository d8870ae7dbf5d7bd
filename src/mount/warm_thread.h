// The thread that works through the directories that warm.c asks for. For these two files alone.
#pragma once

#include "base/limits.h"
#include "mount/demand.h"
#include "mount/warm.h"

// A push saves one round trip at any size, so small files go first.
#define SMALL_FILE (64 * KIB)

// A directory's tag.
enum {
    DIRECTORY_QUEUED = 1 << 0,
    DIRECTORY_LISTED = 1 << 1,
    DIRECTORY_FILLED = 1 << 2,
    DIRECTORY_URGENT = 1 << 3,
    DIRECTORY_EXPLORED = 1 << 4
};

// With a hold on the node.
typedef struct {
    Node *node;
    uint64_t size;
} Withheld;

// One directory on its way. The listing's requests fill in the arrays while the helper has its task.
struct WarmJob {
    Node *directory;
    char *path;
    size_t count;
    bool first_pass;
    GArray *withheld;
    GString *exposed; // names of files that were not read yet
};

struct Warmer {
    Mount *mount;
    GThread *thread;
    atomic_bool busy;
    GArray *large; // Withheld; the thread's own

    GMutex lock; // guards the rest
    GCond changed;
    bool stopping;
    Demand demand;
    GQueue wanted; // held directories
    GQueue sent;   // a job, or NULL, for each task that the helper has
};

// What the demand wants of a directory, as bits of its tag; 0 for nothing. The caller holds the lock.
uint8_t warm_goal(const Warmer *warmer);
// Takes over a hold on the directory if it returns true.
bool warm_enqueue(Warmer *warmer, Node *directory, bool first);
// Enqueues an entry that is a directory. For a TreeVisitor.
void warm_discover(Warmer *warmer, const TreeEntry *entry, bool first);
