// Starting and watching over child processes, as `run` and a container's first process must.
#pragma once

#include "base/error.h"

#include <signal.h>
#include <sys/types.h>

// Blocks the signals that process_supervise passes on. A child goes back to `before`.
void process_block_signals(sigset_t *before);
// Passes signals on to the child, and reaps every other one, until it ends. Returns its wait status.
int process_supervise(pid_t child);
// Ends this process in the way that a wait status describes.
_Noreturn void process_exit_like(int status);
// In a child: gets `signal` when `parent` ends, or now if it already has.
void process_follow_parent(pid_t parent, int signal);

// A container's first process must reap orphans, and gets no signal that it does not handle. If this is
// that process, it stays behind to supervise, and the call returns in a child.
bool process_shelter_from_init(GError **error);
// Tells a service manager that set NOTIFY_SOCKET that we are ready.
void process_announce_ready(void);
