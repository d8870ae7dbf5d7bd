// The report of a running mount, which `status` and `layers` both show.
#pragma once

#include "base/text.h"
#include "mount/table.h"

json_t *status_fetch(const MountRecord *record, GError **error);
void status_print_layers(const json_t *report, const char *indent);
