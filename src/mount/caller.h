// The thread that waits for a request's answer.
#pragma once

#include "mount/internal.h"

typedef struct {
    fuse_req_t fuse;
    int64_t next_check;
    bool dying;
} Caller;

Caller caller_of(fuse_req_t fuse);
// Whether a signal is ending it. The kernel reports other signals too, but a failure would be wrong for
// those: in a mapped file it becomes SIGBUS. Takes a Caller whose request has not been answered.
bool caller_is_dying(void *caller);
