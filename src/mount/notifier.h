// Invalidates the kernel's caches, from threads that hold no lock: an invalidation waits for requests that
// are being answered. Notices go in order, but past one that is kept waiting.
#pragma once

#include "base/clock.h"
#include "mount/internal.h"

// For a waiter that holds no lock of the kernel's, and so gives up only if something is stuck.
#define NOTICE_PATIENCE (10 * SECOND)

// Notices are dropped until it starts.
Notifier *notifier_new(Mount *mount);
// Gives the session a descriptor of its own, and keeps the first one for notifications.
void notifier_start(Notifier *notifier);
// Requests must still be answered meanwhile.
void notifier_stop(Notifier *notifier);
void notifier_free(Notifier *notifier);

// Returns the notice's number.
uint64_t notifier_send(Notifier *notifier, const Notice *notice);
uint64_t notifier_last(Notifier *notifier);
// Whether the notices up to this one have taken effect within `patience` nanoseconds.
bool notifier_wait(Notifier *notifier, uint64_t number, int64_t patience);
// Waits for those of them that bear on one directory.
void notifier_wait_in(Notifier *notifier, uint64_t number, const Node *directory);
