// The paths that one file mentions, by one of the rules' Finders.
#pragma once

#include "build/inventory.h"
#include "build/memo.h"

// Returns an "aay" that the memo owns, of paths as they are written. Thread-safe.
GVariant *finder_search(const Inventory *inventory, const Finder *finder, const Asset *asset, Memo *memo,
                        GError **error);
