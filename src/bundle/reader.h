// libarchive's reader, set up for the formats that bundlefs takes, and looks at an archive ahead of its scan.
#pragma once

#include "base/libarchive.h"
#include "bundle/scan.h"

struct archive *reader_new(const Source *file);
bool reader_is_tar(struct archive *archive);
// Whether the member at hand may need a decoder with a large window.
bool reader_may_have_window(struct archive *archive);
// How much data a member promises. A sparse one's holes do not count.
uint64_t reader_data_size(struct archive_entry *entry);

// tar is read in the C locale, where libarchive keeps each name's bytes; in UTF-8 it would normalise
// them. Formats that store UTF-16 need UTF-8. Which format it is shows only after the first header.
bool reader_wants_utf8(const Scan *scan, Progress *progress);
// Reads all headers and keeps none. Fails only if they pass the limit on members, or that on an import.
bool reader_check_limits(const Scan *scan, bool importing, Progress *progress, GError **error);
