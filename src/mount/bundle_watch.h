// Tells when a bundle's file may have been replaced or rewritten. One thread at a time may use it.
#pragma once

#include <stdbool.h>

typedef struct BundleWatch BundleWatch;

BundleWatch *bundle_watch_new(void);
void bundle_watch_free(BundleWatch *watch);

// Begins a round in which every bundle is added again, since a folder or a link may have been replaced.
void bundle_watch_begin(BundleWatch *watch);
void bundle_watch_add(BundleWatch *watch, const char *path);
// False if some bundle's folder cannot be watched, and has to be looked at now and then.
bool bundle_watch_is_complete(const BundleWatch *watch);

// Readable when there are events to take.
int bundle_watch_fd(const BundleWatch *watch);
// Returns whether any may concern a bundle.
bool bundle_watch_take_events(BundleWatch *watch);
