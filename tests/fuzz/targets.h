// libFuzzer targets for the parsers that this project wrote. The working directory holds what `seed` made.
#pragma once

#include "base/limits.h"
#include "store/store.h"

#define READ_SIZE (64 * KIB)

typedef void Target(Store *store, GBytes *input);

// stored.c
Target fuzz_index, fuzz_record, fuzz_trailer, fuzz_gzip, fuzz_archive, fuzz_catalogue, fuzz_pages;
// text.c
Target fuzz_manifest, fuzz_rules, fuzz_profile, fuzz_template, fuzz_control, fuzz_url, fuzz_versions,
    fuzz_key;

// Both return the absolute path.
char *write_file(const char *path, GBytes *bytes);
static inline char *write_input(GBytes *input) {
    return write_file("input", input);
}
