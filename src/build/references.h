// Follows references from the collected files, and includes all that they lead to.
#pragma once

#include "build/inventory.h"
#include "build/memo.h"

// Logs each reference that leads to nothing that can be packed, and counts it in `broken`.
bool references_follow(Inventory *inventory, Memo *memo, unsigned threads, unsigned *broken, GError **error);
