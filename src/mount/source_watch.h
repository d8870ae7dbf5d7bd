// Tells when a local source, or a folder or link above it, may have been replaced or rewritten. One thread at
// a time may use it.
#pragma once

#include <stdbool.h>

typedef struct SourceWatch SourceWatch;

SourceWatch *source_watch_new(void);
void source_watch_free(SourceWatch *watch);

// Begins a round in which every source is added again, since a folder or a link may have been replaced.
void source_watch_begin(SourceWatch *watch);
void source_watch_add(SourceWatch *watch, const char *path);
// Also tells of each directory that comes or goes within that many levels under `folder`.
void source_watch_add_levels(SourceWatch *watch, const char *folder, unsigned levels);
// False if some source's folder cannot be watched, and has to be looked at now and then.
bool source_watch_is_complete(const SourceWatch *watch);

// Readable when there are events to take.
int source_watch_fd(const SourceWatch *watch);
// Returns whether any may concern a source.
bool source_watch_take_events(SourceWatch *watch);
