// Writes a packed bundle: a tar, in checksummed frames, with its index at the end.
#pragma once

#include "base/progress.h"
#include "bundle/frame_writer.h"
#include "bundle/index_builder.h"

typedef struct BundleWriter BundleWriter;

// Files are read from under `root_fd`, and the bundle is written to the empty file `fd`.
BundleWriter *bundle_writer_new(int fd, int root_fd, const FrameOptions *options, Progress *progress);
// From now on, times and modes follow from the files' contents and whether they are executable.
void bundle_writer_make_repeatable(BundleWriter *writer);
// Adds whatever is at a clean `path`, but not a directory's contents. A file with the bytes and mode of
// an earlier one becomes a hard link to it. Fails if the file changes meanwhile.
bool bundle_writer_add_path(BundleWriter *writer, const char *path, mode_t type, GError **error);
// Adds a member that has no data.
bool bundle_writer_add_empty(BundleWriter *writer, const Member *member, GError **error);
// Returns the index, which an encrypted bundle does not hold itself.
GBytes *bundle_writer_finish(BundleWriter *writer, GError **error);
void bundle_writer_free(BundleWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BundleWriter, bundle_writer_free)

// A time in the past that stands for a hash, so that tools which compare times notice other content.
struct timespec bundle_writer_time_of(uint64_t hash);
// The digest of a file that has `size` bytes.
bool bundle_writer_digest(int fd, uint64_t size, Digest *digest, GError **error);
