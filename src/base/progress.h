// Progress of long work, on stderr. Nothing shows for work that ends within half a second.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum { PROGRESS_NONE, PROGRESS_BAR, PROGRESS_JSON } ProgressStyle;

typedef struct Progress Progress;

// `task` is a verb such as "indexing". `total` is in bytes, or 0 when unknown.
Progress *progress_new(ProgressStyle style, const char *task, const char *subject, uint64_t total);
// Both are thread-safe, and cheap enough to call for every block.
void progress_add(Progress *progress, uint64_t bytes);
void progress_set(Progress *progress, uint64_t done);
uint64_t progress_done(const Progress *progress);
void progress_free(Progress *progress);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Progress, progress_free)

// Until it is given a NULL `send`, the progress that this thread starts is reported there in place of stderr,
// at once and whatever its style. `send` may be called on any thread that does the work. A row has the
// bytes done, their total, the task and the subject.
typedef struct {
    void (*send)(void *context, const char *const *row);
    void *context;
} ProgressRelay;
void progress_relay(ProgressRelay relay);
