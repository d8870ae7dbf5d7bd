// Mounts' reports in Prometheus's text format.
#pragma once

#include <jansson.h>

// `reports` is an array. One with no more than a "mountpoint" stands for a mount that does not answer.
void metrics_print(const json_t *reports);
