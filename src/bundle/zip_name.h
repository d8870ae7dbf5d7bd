// A zip member's name as it is stored. libarchive normalises UTF-8 names, which can make two of them one,
// and does not say which names are UTF-8.
#pragma once

#include "source/source.h"

#define ZIP_MAGIC "PK\3\4"

// `given` is libarchive's name for the member whose header ends at or just before `end`.
char *zip_name_as_stored(Source *file, uint64_t end, const char *given, bool *is_utf8);
