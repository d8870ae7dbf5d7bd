// Records a program's launch as a profile, and rehearses one: its data is downloaded, and the helper takes
// its steps, so that the kernel has the answers before the program asks.
#pragma once

#include "bundle/profile.h"
#include "mount/internal.h"

// Opens the profiles that the mount's options name.
Launch *launch_new(Mount *mount, GError **error);
// Once the mount answers.
void launch_start(Launch *launch);
// Once `ending` is set. Requests must still be answered meanwhile.
void launch_stop(Launch *launch);
void launch_free(Launch *launch);
bool launch_is_busy(const Launch *launch);

// The step's path is that of `node`, or of `name` in it.
void launch_record(Launch *launch, Node *node, const char *name, const ProfileStep *step);
