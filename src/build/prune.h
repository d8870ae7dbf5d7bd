// Clears the files of earlier releases out of the output.
#pragma once

#include "build/output.h"
#include "build/plan.h"

// Counts them, and with `remove`, deletes them. Without it, fails if one gives away what is now encrypted.
bool prune_output(const Output *output, const Manifest *manifest, const Plan *plan, bool remove,
                  unsigned *count, GError **error);
