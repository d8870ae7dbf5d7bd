#include "mount/caller.h"

#include "base/clock.h"

#include <signal.h>
#include <string.h>

#define CHECK_TIME (100 * MILLISECOND)
#define PENDING "\nSigPnd:"

Caller caller_of(fuse_req_t fuse) {
    return (Caller){fuse, clock_now() + CHECK_TIME};
}

bool caller_is_dying(void *context) {
    Caller *caller = context;
    int64_t now = clock_now();
    if (caller->dying || now < caller->next_check) return caller->dying;
    caller->next_check = now + CHECK_TIME;
    g_autofree char *path = g_strdup_printf("/proc/%d/status", fuse_req_ctx(caller->fuse)->pid),
                    *status = NULL;
    const char *pending = g_file_get_contents(path, &status, NULL, NULL) ? strstr(status, PENDING) : NULL;
    // The kernel turns each fatal signal into SIGKILL. A caller in another pid namespace cannot be seen.
    if (!pending) return caller->dying = fuse_req_interrupted(caller->fuse);
    return caller->dying = g_ascii_strtoull(pending + strlen(PENDING), NULL, 16) >> (SIGKILL - 1) & 1;
}
