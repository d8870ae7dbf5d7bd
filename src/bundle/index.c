#include "bundle/index.h"

#include "base/limits.h"
#include "base/path.h"

#include <string.h>

static bool fits(uint64_t offset, uint64_t length, uint64_t total) {
    return offset <= total && length <= total - offset;
}

static uint64_t section_size(const Index *index, int section) {
    return index->header->sections[section].size;
}

static const void *section_start(const Index *index, int section) {
    return (const char *)index->header + index->header->sections[section].offset;
}

static bool sections_are_sound(const Index *index, size_t size) {
    static const size_t record_sizes[SECTION_COUNT] = {sizeof(IndexEntry), 1, sizeof(Extent), sizeof(Frame),
                                                       sizeof(Digest)};
    for (int i = 0; i < SECTION_COUNT; i++) {
        uint64_t offset = index->header->sections[i].offset;
        if (offset % 8 || !fits(offset, section_size(index, i), size) ||
            section_size(index, i) % record_sizes[i])
            return false;
    }
    uint64_t count = section_size(index, SECTION_ENTRIES) / sizeof(IndexEntry);
    uint64_t digests = section_size(index, SECTION_DIGESTS) / sizeof(Digest);
    uint64_t strings = section_size(index, SECTION_STRINGS);
    return count >= 1 && count <= LIMIT_MEMBERS + 1 && (digests == 0 || digests == count) && strings &&
           !((const char *)section_start(index, SECTION_STRINGS))[strings - 1] &&
           index->header->codec <= CODEC_ZSTD && index->header->data_size <= INT64_MAX;
}

static bool frames_are_sound(const Index *index) {
    if (index->header->codec == CODEC_NONE) return true;
    const Frame *frames = section_start(index, SECTION_FRAMES);
    uint64_t next = 0;
    for (size_t i = 0; i < section_size(index, SECTION_FRAMES) / sizeof(Frame); next += frames[i++].size) {
        const Frame *frame = &frames[i];
        uint64_t most_stored = 2 * (index->header->codec == CODEC_GZIP ? LIMIT_GZIP_SPAN : LIMIT_FRAME);
        if (frame->start != next || !frame->size || frame->size > LIMIT_FRAME || !frame->stored_size ||
            frame->stored_size > most_stored || frame->stored_at > INT64_MAX ||
            frame->skip > LIMIT_GZIP_SPAN || frame->used_bits > 7)
            return false;
    }
    return next == index->header->data_size;
}

static bool file_is_sound(const Index *index, const IndexEntry *file) {
    if (!file->sparse) return fits(file->at, file->size, index->header->data_size);
    if (file->size > INT64_MAX ||
        !fits(file->at, file->count, section_size(index, SECTION_EXTENTS) / sizeof(Extent)))
        return false;
    uint64_t end = 0;
    for (const Extent *extent = index->extents + file->at; extent < index->extents + file->at + file->count;
         extent++) {
        if (extent->offset < end || !fits(extent->offset, extent->length, file->size) ||
            !fits(extent->at, extent->length, index->header->data_size))
            return false;
        end = extent->offset + extent->length;
    }
    return true;
}

static bool entry_is_sound(const Index *index, const IndexEntry *entry) {
    uint64_t strings = section_size(index, SECTION_STRINGS);
    if (entry->name >= strings || entry->mtime_nanoseconds >= 1000000000 || entry->mode & (S_ISUID | S_ISGID))
        return false;
    switch (entry->mode & S_IFMT) {
    case S_IFREG: return file_is_sound(index, entry);
    case S_IFDIR: return fits(entry->at, entry->size, index->count);
    case S_IFLNK:
        return entry->at < strings && entry->size && entry->size <= LIMIT_PATH &&
               strnlen(index->strings + entry->at, LIMIT_PATH + 1) == entry->size;
    default: return index_holds_type(entry->mode);
    }
}

static bool children_are_sound(const Index *index, const IndexEntry *directory) {
    const char *previous = "";
    for (uint32_t i = (uint32_t)directory->at; i < directory->at + directory->size; i++) {
        if (!entry_is_sound(index, &index->entries[i])) return false;
        const char *name = index_name(index, i);
        if (strnlen(name, LIMIT_NAME + 1) > LIMIT_NAME || strcmp(previous, name) >= 0 || strchr(name, '/') ||
            path_is_dots(name))
            return false;
        previous = name;
    }
    return true;
}

// Each entry must be the child of exactly one earlier one, which rules out cycles and shared subtrees.
static bool tree_is_sound(const Index *index) {
    if (!S_ISDIR(index->entries[INDEX_ROOT].mode) || !entry_is_sound(index, &index->entries[INDEX_ROOT]))
        return false;
    uint64_t claimed = 1, level_end = 1, depth = 0;
    for (uint32_t i = 0; i < index->count; i++) {
        const IndexEntry *entry = &index->entries[i];
        if (i == level_end) {
            level_end = claimed;
            depth++;
        }
        if (i >= claimed || depth > LIMIT_DEPTH) return false;
        if (!S_ISDIR(entry->mode)) continue;
        if (entry->at != claimed || !children_are_sound(index, entry)) return false;
        claimed += entry->size;
    }
    return true;
}

bool index_open(Index *index, GBytes *bytes, bool trusted, GError **error) {
    size_t size;
    const IndexHeader *header = g_bytes_get_data(bytes, &size);
    if (size < sizeof *header || memcmp(header->magic, INDEX_MAGIC, sizeof header->magic) != 0)
        return fail(error, EIO, "its index is damaged");
    if (header->version != INDEX_VERSION)
        return fail(error, ENOTSUP, "its index has format %u; upgrade bundlefs to read it", header->version);
    Index opened = {.header = header};
    if (!sections_are_sound(&opened, size)) return fail(error, EIO, "its index is damaged");
    opened.entries = section_start(&opened, SECTION_ENTRIES);
    opened.strings = section_start(&opened, SECTION_STRINGS);
    opened.extents = section_start(&opened, SECTION_EXTENTS);
    opened.digests = section_size(&opened, SECTION_DIGESTS) ? section_start(&opened, SECTION_DIGESTS) : NULL;
    opened.count = (uint32_t)(section_size(&opened, SECTION_ENTRIES) / sizeof(IndexEntry));
    if (!trusted && !(frames_are_sound(&opened) && tree_is_sound(&opened)))
        return fail(error, EIO, "its index is damaged");
    opened.bytes = g_bytes_ref(bytes);
    *index = opened;
    return true;
}

void index_clear(Index *index) {
    g_bytes_unref(index->bytes);
    *index = (Index){0};
}

GBytes *index_frames(const Index *index) {
    return g_bytes_new_from_bytes(index->bytes, index->header->sections[SECTION_FRAMES].offset,
                                  section_size(index, SECTION_FRAMES));
}

static bool walk(const Index *index, const IndexEntry *directory, const char *path, IndexVisitor visit,
                 void *context, GError **error) {
    for (uint32_t i = (uint32_t)directory->at; i < directory->at + directory->size; i++) {
        g_autofree char *child = path_join(path, index_name(index, i));
        if (!visit(context, i, child, error)) return false;
        if (S_ISDIR(index->entries[i].mode) && !walk(index, &index->entries[i], child, visit, context, error))
            return false;
    }
    return true;
}

bool index_walk(const Index *index, IndexVisitor visit, void *context, GError **error) {
    return walk(index, &index->entries[INDEX_ROOT], "", visit, context, error);
}
