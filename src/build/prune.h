// Clears the files of earlier releases out of the output.
#pragma once

#include "build/output.h"
#include "build/plan.h"

// Removes `all` of them, or else only those that give away what is now encrypted. Counts them all in the
// first case, and in the second those that stay.
bool prune_output(const Output *output, const Manifest *manifest, const Plan *plan, bool all, unsigned *count,
                  GError **error);
