// gzip through ISA-L: one checked pass that saves checkpoints, then frames in any order.
#pragma once

#include "source/decoder.h"

bool gzip_detect(const uint8_t *head, size_t length);
// Appends the checkpoints' windows to `windows_fd`, unless that is -1.
Decoder *gzip_decoder_new(Source *file, int windows_fd);

size_t gzip_scratch_size(void);
bool gzip_decode_frame(Source *file, const Frame *frame, const uint8_t *window, uint8_t *data,
                       uint8_t *scratch, Pace pace, GError **error);
