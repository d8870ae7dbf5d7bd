// What the scheduler is doing, as far as /proc tells.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

// Whether every thread that can run has a processor, counting the caller.
bool processors_suffice(void);
// The processor that a thread last ran on, or -1.
long processor_of(pid_t thread, bool *running);
// Moves this thread to another's processor, and leaves it free to be moved again.
void processor_join(pid_t thread);
