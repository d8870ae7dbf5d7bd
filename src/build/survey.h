// Makes a release's catalogue from its plan and its bundles' indexes.
#pragma once

#include "build/plan.h"

// `indexes` are those of the manifest's bundles. `key` is NULL unless something is encrypted.
GBytes *survey_catalogue(const Plan *plan, const Manifest *manifest, GBytes *const *indexes, const Key *key,
                         GError **error);
