// Serves one busy program from that program's own processor, so that a round trip is two context
// switches and wakes no other processor.
//
// The scheduler would move a woken program to any idle processor, but it counts one that runs only
// SCHED_IDLE threads as idle. So the escort is such a thread. Anything at all can take the processor from
// it, and the thread that hands over stays on watch, to take the work back as soon as that happens.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef struct Escort Escort;

// Answers one request if there is one, without waiting. Returns false to end the escort.
typedef bool (*EscortServe)(void *context, bool *served);

// `requests_fd` is readable while a request is waiting.
Escort *escort_new(EscortServe serve, void *context, int requests_fd);
void escort_free(Escort *escort);
// False while the last run is still ending, and for a while after one that did not pay.
bool escort_is_ready(Escort *escort);
// Returns when the program's requests stop, or the escort cannot keep up. `serve` may still be running then.
void escort_run(Escort *escort, pid_t thread);
