// Carries a plan out: writes the bundles that have changed, the catalogue and the manifest.
#pragma once

#include "base/progress.h"
#include "build/output.h"
#include "build/plan.h"

typedef struct {
    Output *output;
    Memo *memo;
    const Key *key; // NULL unless the plan is encrypted
    int level;
    unsigned threads;
    ProgressStyle progress;
} ProduceOptions;

// Returns the manifest that it published, whose `blocks` are the memo's, and counts the bundles that the
// output did not have.
Manifest *produce_release(const Plan *plan, const ProduceOptions *options, unsigned *written, GError **error);
