// The targets whose input is one of the stored formats. Where a checksum would turn nearly every input
// away, the target puts the right one in.
#include "base/hash.h"
#include "base/io.h"
#include "bundle/member.h"
#include "bundle/record.h"
#include "bundle/release.h"
#include "bundle/trailer.h"
#include "bundle/view.h"
#include "source/file.h"
#include "source/framed.h"
#include "source/gzip.h"
#include "source/zstd.h"
#include "store/pages.h"
#include "targets.h"

#include <string.h>
#include <sys/mman.h>
#include <zstd.h>

// A few gzip checkpoints' worth. More would only make each run slower.
#define MOST_DECODED (2 * MIB)
#define MOST_READ_MEMBERS 16
// In 64-bit words, at the end of a record: the file's identity comes first, and the checksum last.
#define STAMP_WORDS 11
#define IDENTITY_WORDS 7

typedef struct {
    Source source;
    GBytes *bytes;
} MemorySource;

static bool memory_read(Source *source, void *buffer, size_t length, uint64_t offset, Pace pace G_GNUC_UNUSED,
                        GError **error G_GNUC_UNUSED) {
    memcpy(buffer, (const char *)g_bytes_get_data(((MemorySource *)source)->bytes, NULL) + offset, length);
    return true;
}

static void memory_clear(void *source) {
    g_bytes_unref(((MemorySource *)source)->bytes);
}

static Source *memory_source_new(GBytes *bytes) {
    static const SourceOps ops = {.read = memory_read, .clear = memory_clear};
    MemorySource *memory = g_atomic_rc_box_new0(MemorySource);
    *memory = (MemorySource){{&ops, g_bytes_get_size(bytes)}, g_bytes_ref(bytes)};
    return &memory->source;
}

static GBytes *map_file(const char *path) {
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, false, NULL);
    return g_mapped_file_get_bytes(file);
}

static int memory_file(const void *data, size_t size) {
    int fd = memfd_create("input", 0);
    g_assert_true(io_write(fd, data, size));
    return fd;
}

static bool read_ends(void *context, uint32_t entry, const char *path G_GNUC_UNUSED,
                      GError **error G_GNUC_UNUSED) {
    const Bundle *bundle = context;
    const IndexEntry *file = &bundle->index.entries[entry];
    size_t length = S_ISREG(file->mode) && entry <= MOST_READ_MEMBERS ? MIN(file->size, READ_SIZE) : 0;
    g_autofree char *buffer = g_malloc(length);
    if (length && member_read(bundle, entry, buffer, length, 0, PACE_WAIT, NULL))
        member_read(bundle, entry, buffer, length, file->size - length, PACE_WAIT, NULL);
    return true;
}

// Follows an index, whatever it says, into a sound file.
static void follow_index(Store *store, const Index *index, GBytes *windows) {
    Codec codec = index->header->codec;
    g_autoptr(GBytes) stored = map_file(codec == CODEC_GZIP ? "game.tar.gz" : "game.tar.zst");
    g_autoptr(GBytes) frames = index_frames(index);
    g_autoptr(Source) file = memory_source_new(stored);
    g_autoptr(Source) data =
        codec == CODEC_NONE ? source_ref(file) : framed_source_new(store, file, codec, frames, windows);
    index_walk(index, read_ends, &(Bundle){.label = "input", .index = *index, .data = data}, NULL);
}

void fuzz_index(Store *store, GBytes *input) {
    g_auto(Index) index = {0}, shown = {0};
    if (!index_open(&index, input, false, NULL)) return;
    follow_index(store, &index, NULL);
    // What is made from a sound index is used unchecked, so it must be sound too.
    View view = {{.backslash_paths = true, .strip_components = index.header->flags % 2}};
    g_autoptr(GBytes) bytes = view_index(&view, &index, (struct timespec){0}, NULL);
    g_assert_true(!bytes || index_open(&shown, bytes, false, NULL));
}

// A record in the disk cache, with its gzip checkpoints and their windows.
void fuzz_record(Store *store, GBytes *input) {
    size_t size = g_bytes_get_size(input);
    uint64_t stamp[STAMP_WORDS];
    g_autofree char *bytes = g_memdup2(g_bytes_get_data(input, NULL), size);
    if (size >= sizeof stamp) {
        size_t end = size - sizeof stamp;
        memcpy(stamp, bytes + end, sizeof stamp);
        memset(stamp + 2, 0, (IDENTITY_WORDS - 2) * sizeof *stamp);
        size_t index_at = MIN(stamp[IDENTITY_WORDS], end);
        stamp[STAMP_WORDS - 2] &=
            stamp[STAMP_WORDS - 1] == 0; // few inputs keep a seal, which they cannot match
        stamp[STAMP_WORDS - 1] =
            hash_bytes(stamp, sizeof stamp - sizeof *stamp) ^ hash_bytes(bytes + index_at, end - index_at);
        memcpy(bytes + end, stamp, sizeof stamp);
    }
    g_auto(Fd) fd = memory_file(bytes, size);
    g_auto(Record) record = {0};
    g_auto(Index) checked = {0}; // as it would be in another user's record
    if (record_load(&record, fd, &(struct stat){0}) && index_open(&checked, record.index.bytes, false, NULL))
        follow_index(store, &checked, record.payload);
}

// Each frame that one pass noted must give, by itself, the bytes that the pass gave.
static void check_frames(Store *store, Source *file, Decoder *decoder, int windows_fd) {
    g_autoptr(GByteArray) whole = g_byte_array_new();
    g_autoptr(GError) fault = NULL, error = NULL;
    const uint8_t *data;
    size_t length = 0;
    while (whole->len < MOST_DECODED && decoder->next(decoder, &data, &length, &fault) && length)
        g_byte_array_append(whole, data, (guint)length);
    bool sound = fault ? strstr(fault->message, "gzip checksum") != NULL : !length;
    g_autoptr(GBytes) frames =
        g_bytes_new_static(decoder->frames->data, decoder->frames->len * sizeof(Frame));
    g_autoptr(GBytes) windows = windows_fd < 0 ? NULL : map_file(fd_path(windows_fd).text);
    g_autoptr(Source) framed = framed_source_new(store, file, decoder->codec, frames, windows);
    size_t size = MIN(framed->size, whole->len);
    g_autofree char *again = g_malloc(size);
    if (source_read(framed, again, size, 0, PACE_WAIT, &error))
        g_assert_true(!size || !memcmp(again, whole->data, size));
    else if (sound) // a decoder may run ahead into damage
        g_assert_no_error(error);
}

// The end of a packed bundle, with its seek table; and the frames of any zstd file.
void fuzz_trailer(Store *store, GBytes *input) {
    g_autoptr(Source) file = memory_source_new(input);
    g_autoptr(GBytes) index = NULL;
    if (trailer_read(file, &index, NULL) && index) fuzz_index(store, index);
    g_autoptr(Decoder) decoder = zstd_detect(file) ? zstd_decoder_new(store, file) : NULL;
    if (decoder) check_frames(store, file, decoder, -1);
}

// The making of gzip checkpoints, and resuming at them.
void fuzz_gzip(Store *store, GBytes *input) {
    g_autoptr(Source) file = memory_source_new(input);
    g_auto(Fd) windows = memory_file(NULL, 0);
    g_autoptr(Decoder) decoder = gzip_decoder_new(file, windows);
    check_frames(store, file, decoder, windows);
}

// Scans and imports: what is done with libarchive's answers, and the headers that are read beside it.
void fuzz_archive(Store *store, GBytes *input) {
    g_autofree char *path = write_input(input);
    g_autoptr(Bundle) bundle = bundle_open(store, path, &(BundleOptions){.rescan = true}, NULL);
    g_auto(Index) checked = {0};
    if (!bundle) return;
    g_assert_true(index_open(&checked, bundle->index.bytes, false, NULL));
    index_walk(&bundle->index, read_ends, bundle, NULL);
}

static Source *open_release_file(void *catalogue, const ReleaseFile *file, Pace pace G_GNUC_UNUSED,
                                 GError **error G_GNUC_UNUSED) {
    g_autofree char *path = g_build_filename("release", file->file, NULL);
    g_autoptr(GBytes) bytes = file->name ? map_file(path) : g_bytes_ref(catalogue);
    return memory_source_new(bytes);
}

// An input that is not a whole catalogue is taken for the body of one, before compression.
static GBytes *make_catalogue(GBytes *input) {
    size_t size;
    const char *body = g_bytes_get_data(input, &size);
    if (size >= strlen("BFSC") && !memcmp(body, "BFSC", strlen("BFSC"))) return g_bytes_ref(input);
    g_autoptr(GBytes) head = map_file("catalogue-head");
    size_t start = g_bytes_get_size(head), room = ZSTD_compressBound(size);
    char *bytes = memcpy(g_malloc(start + room), g_bytes_get_data(head, NULL), start);
    return g_bytes_new_take(bytes, start + ZSTD_compress(bytes + start, room, body, size, 1));
}

void fuzz_catalogue(Store *store, GBytes *input) {
    g_autoptr(GBytes) text = map_file("release/release.json"), catalogue = make_catalogue(input);
    Manifest *manifest = manifest_parse(text, NULL);
    manifest->catalogue.size = g_bytes_get_size(catalogue);
    manifest->catalogue.sha256 = sha256_of(g_bytes_get_data(catalogue, NULL), manifest->catalogue.size);
    g_autoptr(Bundle) bundle =
        release_open(store, "input", manifest, &(ReleaseOpener){open_release_file, catalogue},
                     &(BundleOptions){.locales = "de,en"}, NULL);
    if (!bundle) return;
    index_walk(&bundle->index, read_ends, bundle, NULL);
    g_strfreev(release_references(bundle->release, (const char *[]){"sprite/a.cfg", NULL}));
}

// The input says which pages of a download arrive, and then where its segment is overwritten or cut.
// A read may fail, but never give other bytes than those that arrived.
void fuzz_pages(Store *store, GBytes *input) {
    static uint8_t download[5 * PAGE_LENGTH + 100], got[sizeof download];
    for (size_t i = download[1] ? sizeof download : 0; i < sizeof download; i++)
        download[i] = (uint8_t)(i % 251);
    Pages pages = {store->disk, .size = sizeof download};
    memset(pages.name, '0', DISK_NAME_LENGTH);
    g_auto(Fd) segment = pages_open(&pages, 0, NULL);
    g_assert_cmpint(ftruncate(segment, 0), ==, 0);
    const struct __attribute__((packed)) {
        uint8_t action, length;
        uint32_t place;
    } *steps = g_bytes_get_data(input, NULL);
    for (size_t i = 0; i < MIN(g_bytes_get_size(input) / sizeof *steps, 32); i++) {
        size_t at = steps[i].place % pages.size, page = at - at % PAGE_LENGTH;
        Range range = {at, MIN(at + 1 + (size_t)steps[i].length * 300, pages.size)};
        switch (steps[i].action % 6) {
        case 0:
            pages_write(&pages, segment, download + page, MIN(2 * PAGE_LENGTH, pages.size - page), page,
                        NULL);
            break;
        case 1: io_write_at(segment, &steps[i], sizeof *steps, at); break;
        case 2: io_write_at(segment, &steps[i], sizeof *steps, at % 64); break;
        case 3: g_assert_cmpint(ftruncate(segment, (off_t)at), ==, 0); break;
        case 4: pages_discard(&pages, range); break;
        default:
            if (pages_read(&pages, got, range.end - at, at, PACE_WAIT))
                g_assert_true(!memcmp(got, download + at, range.end - at));
            else // or a reader would wait for a download that nobody starts
                g_assert_true(pages_find_missing(&pages, &range));
        }
    }
}
