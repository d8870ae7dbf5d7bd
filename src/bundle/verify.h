// Reads all of a bundle that was opened with `rescan`, on every processor, and checks every checksum that it
// has.
#pragma once

#include "bundle/bundle.h"

bool verify_bundle(const Bundle *bundle, ProgressStyle style, GError **error);
