// Reads requests and changes on disk, and answers what can be answered at once.
#pragma once

#include "mount/internal.h"

// Returns once the kernel's first request has been answered.
Loop *loop_start(Mount *mount, GError **error);
// Readable once the loop has ended by itself, after an unmount.
int loop_ended_fd(const Loop *loop);
// Ends the loop and waits for it. Workers may call loop_saw_forget until it is freed.
void loop_stop(Loop *loop);
void loop_free(Loop *loop);
void loop_saw_forget(Loop *loop);
