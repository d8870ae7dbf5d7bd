// Long work that a mount's daemon does for a command, which shows its progress.
#pragma once

#include "cli/command.h"
#include "mount/client.h"

// The reply's rows are those of a ProgressRelay. One with only the numbers is of preloading the first
// argument.
bool relay_call(const Invocation *invocation, const MountRecord *record, const char *const *request,
                GError **error);
