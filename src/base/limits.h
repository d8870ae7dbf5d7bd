// Every limit on input, with its reason. docs/limits.md lists them for users.
#pragma once

#include <stdint.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

// Twenty times the largest games; keeps entry numbers and inode numbers within 31 bits.
#define LIMIT_MEMBERS 20000000
// What Linux filesystems store, so that every member can be copied up and extracted.
#define LIMIT_NAME 255
// PATH_MAX less its terminator: no program can open a longer path, or store a longer link target.
#define LIMIT_PATH 4095
// Bounds the recursion of every tree walk.
#define LIMIT_DEPTH 256
// Links followed within one path, as in the kernel.
#define LIMIT_LINK_HOPS 40
// LIMIT_MEMBERS entries with long names. An index is decoded in memory before it is checked.
#define LIMIT_INDEX (3 * GIB)
// A zstd frame is decoded whole for one read. Bundles with larger ones are imported; pzstd's are 8 MiB.
#define LIMIT_FRAME (8 * MIB)
// A gzip read decodes from the last block boundary. Bundles with sparser boundaries are imported.
#define LIMIT_GZIP_SPAN (64 * MIB)
// Holds the workers' buffers and a few frames.
#define LIMIT_CACHE_MIN (1 * MIB)
// A template is read whole for each read of an expansion. Config files are a thousand times smaller.
#define LIMIT_TEMPLATE (4 * MIB)
// Expansions that the kernel may remember; it is asked to forget the oldest.
#define LIMIT_EXPANSIONS 4096
// Spellings that the kernel may remember under --ignore-case, each of which must be invalidated by name.
#define LIMIT_SPELLINGS 65536
// Descriptors kept open for speed, and so that a replaced file stays readable; or half of the
// process's limit where that is less.
#define LIMIT_POOLED_FDS 65536
// One request on the control socket: a command and its paths.
#define LIMIT_CONTROL_REQUEST (4 * MIB)
// release.json is parsed in memory. This holds half a million bundles.
#define LIMIT_MANIFEST (128 * MIB)
// All of a release's bundles; keeps sums of their sizes from overflowing.
#define LIMIT_RELEASE (16384 * GIB)
// Key files given at once. A release has one key.
#define LIMIT_KEYS 16
// A rules file is parsed in memory. This holds a hundred thousand rules.
#define LIMIT_RULES (8 * MIB)
// A file that is searched for references is read whole, and so is what a command prints about one.
#define LIMIT_SCANNED (256 * MIB)
// Fifty times the launch of a large game. Each step is held in memory while it is recorded or replayed.
#define LIMIT_PROFILE_STEPS 1000000
// A bearer token. Servers refuse longer headers.
#define LIMIT_TOKEN (16 * KIB)
// An import may decode to this much, or to this many times the archive's size if that is more. Assets shrink
// less than tenfold. Bombs shrink a millionfold, and their zeros would never fill a quota.
#define LIMIT_IMPORT (16 * GIB)
#define LIMIT_IMPORT_RATIO 1000
// libarchive holds a cpio header in memory, with a name and a link's target of any stated size.
#define LIMIT_CPIO_HEADER (16 * MIB)
