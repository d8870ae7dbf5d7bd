// The memory limit of this process's control group, version 1 or 2.
#pragma once

#include <stdint.h>

// The lowest limit on the group or any above it, or UINT64_MAX.
uint64_t cgroup_memory_limit(void);
