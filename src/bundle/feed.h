// Hands libarchive the decoded bytes of a file, whatever its compression.
#pragma once

#include "base/libarchive.h"
#include "source/decoder.h"
#include "store/store.h"

typedef struct Feed Feed;

// Picks a decoder by the file's first bytes. gzip's windows go to `windows_fd`, unless that is -1.
Feed *feed_new(Store *store, Source *file, int windows_fd, Progress *progress, GError **error);
// With `in_place`, reading fails as soon as the compression turns out not to allow random access.
int feed_open(Feed *feed, struct archive *archive, bool in_place);
// archive_read_next_header, within the limit on a header's size.
int feed_next_header(Feed *feed, struct archive *archive, struct archive_entry **entry);
// Says that nobody will look at the bytes before `offset`, which then need not be read.
void feed_ignore_until(Feed *feed, uint64_t offset);
// Reads on from the end of the archive, so that every checksum is checked.
bool feed_finish(Feed *feed, GError **error);
void feed_free(Feed *feed);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Feed, feed_free)

// Fails if an import of `file` may not decode to this much.
bool feed_check_import_size(const Source *file, uint64_t size, GError **error);

// NULL for a file that is not compressed.
const Decoder *feed_decoder(const Feed *feed);
// How much of the file has been read.
uint64_t feed_consumed(const Feed *feed);
// Why reading failed, if it did.
const GError *feed_error(const Feed *feed);
// These hold after feed_finish.
uint64_t feed_size(const Feed *feed);
bool feed_has_data_after(const Feed *feed, uint64_t offset);
// Whether the rest is what tar would add. It tells an empty tar from a disk image or an unfinished download.
bool feed_is_padding(const Feed *feed, uint64_t offset);
