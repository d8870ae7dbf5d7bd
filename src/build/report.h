// One HTML page, complete in itself, that shows what a plan packs and why.
#pragma once

#include "build/plan.h"

bool report_write(const Plan *plan, const char *path, GError **error);
