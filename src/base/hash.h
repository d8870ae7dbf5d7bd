// XXH3: fast checksums that catch damage. They are no defence against a forger.
#pragma once

#include <stdint.h>
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> // picks the widest vector instructions at run time
#endif

static inline uint64_t hash_bytes(const void *data, size_t length) {
    return XXH3_64bits(data, length);
}
