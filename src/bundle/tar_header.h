// Headers in GNU tar's format. Unlike pax it carries names as plain bytes, so no reader warns about them.
#pragma once

#include "bundle/index_builder.h"

#define TAR_BLOCK ((size_t)512)
#define TAR_END_MARKER (2 * TAR_BLOCK)

static inline uint64_t tar_padded(uint64_t size) {
    return (size + TAR_BLOCK - 1) / TAR_BLOCK * TAR_BLOCK;
}

// Whether a block has the checksum of a header, in any of tar's formats.
bool tar_header_detect(const uint8_t block[TAR_BLOCK]);
// Whether a header is for the rest of a member that began in an earlier volume.
bool tar_header_continues(const uint8_t block[TAR_BLOCK]);
// Appends the blocks that go before a member's data. Owners are left out.
void tar_header_append(GByteArray *blocks, const Member *member);
// Appends the header of `size` bytes of global pax records.
void tar_header_append_global(GByteArray *blocks, uint64_t size);
