// The paths that one file mentions, by one of the rules' Finders.
#pragma once

#include "build/inventory.h"
#include "build/memo.h"

// Comes before a finder's first search.
void finder_prepare(Finder *finder, const Rules *rules);
// Returns an "aay" that the memo owns, of paths as they are written. Thread-safe.
GVariant *finder_search(const Inventory *inventory, const Finder *finder, const Asset *asset, Memo *memo,
                        GError **error);
