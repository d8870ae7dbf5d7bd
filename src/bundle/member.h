// The bytes of a bundle's regular files.
#pragma once

#include "bundle/bundle.h"

// The range must lie within the file.
bool member_read(const Bundle *bundle, uint32_t entry, void *buffer, size_t length, uint64_t offset,
                 Pace pace, GError **error);
// Writes the first `length` bytes to an empty file, leaving holes as holes.
bool member_copy(const Bundle *bundle, uint32_t entry, int fd, uint64_t length, GError **error);
// Puts the bundle, the member and an offset in the data before an error's message. Returns false.
bool member_blame(const Bundle *bundle, uint32_t entry, uint64_t offset, GError **error);
