// The compressions that cannot be read in place (xz, lzma, lzip, bzip2, lz4, compress), through libarchive.
#pragma once

#include "source/decoder.h"

// Sets `decoder` to NULL when the file has none of them. Its window counts against the cache's cap.
bool filter_decoder_open(BlockCache *cache, Source *file, Decoder **decoder, GError **error);
