// The index of a bundle: flat, sorted and free of pointers, so that it is used where it is mapped.
// docs/formats.md describes the layout.
#pragma once

#include "base/error.h"
#include "source/frame.h"

#include <sys/stat.h>

static_assert(G_BYTE_ORDER == G_LITTLE_ENDIAN, "stored formats are little-endian");

#define INDEX_MAGIC "BFSINDEX"
#define INDEX_VERSION 1
#define INDEX_ROOT 0

enum {
    INDEX_HAS_BACKSLASHES = 1 << 0,   // in member names
    INDEX_HAS_TRAILING_DATA = 1 << 1, // after the end-of-archive marker, at `archive_end`
    INDEX_LACKS_END_MARKER = 1 << 2,
};

enum { SECTION_ENTRIES, SECTION_STRINGS, SECTION_EXTENTS, SECTION_FRAMES, SECTION_DIGESTS, SECTION_COUNT };

typedef struct {
    char magic[8];
    uint32_t version;
    uint16_t codec;
    uint16_t flags;
    uint64_t data_size; // of the decoded data
    uint64_t archive_end;
    struct {
        uint64_t offset, size;
    } sections[SECTION_COUNT];
} IndexHeader;
static_assert(sizeof(IndexHeader) == 112, "IndexHeader is a stored format");

// Entries are in breadth-first order; a directory's children are adjacent and sorted by name.
typedef struct {
    uint64_t size; // of a file or link target; a directory's number of children
    uint64_t at;   // offset of the data, first extent, first child, link target, or device number
    int64_t mtime;
    uint32_t mtime_nanoseconds;
    uint32_t name;
    uint32_t count; // a sparse file's extents; a directory's subdirectories
    uint16_t mode;
    uint16_t sparse;
} IndexEntry;
static_assert(sizeof(IndexEntry) == 40, "IndexEntry is a stored format");

// A run of a sparse file that is not a hole.
typedef struct {
    uint64_t offset, length;
    uint64_t at; // in the decoded data
} Extent;

// XXH3-128 of a file's bytes.
typedef struct {
    uint64_t low, high;
} Digest;

// Read-only, and safe to follow without further checks.
typedef struct {
    GBytes *bytes;
    const IndexHeader *header;
    const IndexEntry *entries;
    const char *strings;
    const Extent *extents;
    const Digest *digests; // one for each entry, or NULL
    uint32_t count;
} Index;

// Checks the header and, unless the bytes are `trusted` to be this program's own, every record.
bool index_open(Index *index, GBytes *bytes, bool trusted, GError **error);
void index_clear(Index *index);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Index, index_clear)

GBytes *index_frames(const Index *index);

static inline const char *index_name(const Index *index, uint32_t entry) {
    return index->strings + index->entries[entry].name;
}

static inline bool index_holds_type(mode_t mode) {
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) || S_ISCHR(mode) ||
           S_ISBLK(mode);
}

static inline struct timespec index_mtime(const IndexEntry *entry) {
    return (struct timespec){entry->mtime, entry->mtime_nanoseconds};
}

// Visits every entry but the root, parents first, until `visit` fails.
typedef bool (*IndexVisitor)(void *context, uint32_t entry, const char *path, GError **error);
bool index_walk(const Index *index, IndexVisitor visit, void *context, GError **error);
