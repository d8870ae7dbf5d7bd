// Random access to compressed data, a frame at a time, through the block cache.
#pragma once

#include "source/frame.h"
#include "source/source.h"
#include "store/store.h"

// `frames` holds Frames that tile the decoded data. `windows`, for gzip, is part of a file mapping.
Source *framed_source_new(Store *store, Source *file, Codec codec, GBytes *frames, GBytes *windows);
