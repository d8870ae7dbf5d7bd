// The compressions that cannot be read in place (xz, lzma, lzip, bzip2, lz4, compress), through libarchive.
#pragma once

#include "source/decoder.h"

// Sets `decoder` to NULL when the file has none of them.
bool filter_decoder_open(Source *file, Decoder **decoder, GError **error);
