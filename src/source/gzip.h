// One checked pass through a gzip file, which chooses the checkpoints that later reads start from.
#pragma once

#include "source/decoder.h"
#include "source/gzip_stream.h"

// Appends the checkpoints' windows to `windows_fd`. With -1, it notes no frames.
Decoder *gzip_decoder_new(Source *file, int windows_fd);
