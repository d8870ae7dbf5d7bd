#include "bundle/writer.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/io.h"
#include "base/limits.h"
#include "bundle/tar_header.h"
#include "bundle/trailer.h"

#include <fcntl.h>
#include <string.h>

// Files that agree this far, and in size and mode, are compared in full.
#define HEAD_SIZE (32 * KIB)
// With how many earlier files, so that a folder of near copies does not take quadratic time.
#define MOST_COMPARISONS 8
// Repeatable times lie in the thirty years from 1990, which zip and FAT can hold too.
#define FIRST_TIME 631152000
#define TIME_SPAN 946684800

// The first file stored with some head, size and mode.
typedef struct {
    int64_t key;
    struct stat status;
    mode_t mode; // as stored
    uint64_t at;
    Digest digest;
    char path[];
} Original;

struct BundleWriter {
    int fd, root_fd;
    Codec codec;
    bool sealed, repeatable;
    FrameWriter *frames;
    IndexBuilder *index;
    Progress *progress;
    GString *folder; // of the last file, which the next one mostly shares
    int folder_fd;
    GHashTable *originals;
    GByteArray *header;
    XXH3_state_t *hash;
    uint8_t head[HEAD_SIZE];
};

BundleWriter *bundle_writer_new(int fd, int root_fd, const FrameOptions *options, Progress *progress) {
    BundleWriter *writer = g_new(BundleWriter, 1);
    *writer = (BundleWriter){.fd = fd,
                             .root_fd = root_fd,
                             .codec = options->codec,
                             .sealed = options->cipher,
                             .frames = frame_writer_new(fd, options),
                             .index = index_builder_new((struct timespec){0}, true),
                             .progress = progress,
                             .folder = g_string_new(""),
                             .folder_fd = -1,
                             .originals = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
                             .header = g_byte_array_new(),
                             .hash = XXH3_createState()};
    return writer;
}

void bundle_writer_free(BundleWriter *writer) {
    frame_writer_free(writer->frames);
    index_builder_free(writer->index);
    g_string_free(writer->folder, true);
    if (writer->folder_fd >= 0) close(writer->folder_fd);
    g_hash_table_unref(writer->originals);
    g_byte_array_unref(writer->header);
    XXH3_freeState(writer->hash);
    g_free(writer);
}

void bundle_writer_make_repeatable(BundleWriter *writer) {
    writer->repeatable = true;
}

struct timespec bundle_writer_time_of(uint64_t hash) {
    return (struct timespec){FIRST_TIME + (time_t)(hash % TIME_SPAN), (long)(hash / TIME_SPAN % SECOND)};
}

static bool write_header(BundleWriter *writer, const Member *member, GError **error) {
    tar_header_append(g_byte_array_set_size(writer->header, 0), member);
    return frame_writer_write(writer->frames, writer->header->data, writer->header->len, error);
}

static Digest to_digest(XXH128_hash_t hash) {
    return (Digest){hash.low64, hash.high64};
}

bool bundle_writer_add_empty(BundleWriter *writer, const Member *member, GError **error) {
    Member indexed = *member;
    if (S_ISREG(member->mode)) indexed.digest = to_digest(XXH3_128bits("", 0));
    return write_header(writer, member, error) && index_builder_add(writer->index, &indexed, error);
}

static bool fail_changed(GError **error) {
    return fail(error, EBUSY, "it changed while it was being read; try again");
}

static bool read_exactly(int fd, void *buffer, size_t length, uint64_t offset, GError **error) {
    ssize_t got = io_read_at(fd, buffer, length, offset, PACE_WAIT);
    return got < 0 ? fail_errno(error, "cannot read") : (size_t)got == length || fail_changed(error);
}

bool bundle_writer_digest(int fd, uint64_t size, Digest *digest, GError **error) {
    g_autofree void *buffer = g_malloc(MIN(size, FRAME_SIZE));
    XXH3_state_t *hash = XXH3_createState();
    XXH3_128bits_reset(hash);
    bool ok = true;
    for (uint64_t done = 0, step; ok && done < size; done += step) {
        step = MIN(size - done, FRAME_SIZE);
        ok = read_exactly(fd, buffer, step, done, error);
        if (ok) XXH3_128bits_update(hash, buffer, step);
    }
    *digest = to_digest(XXH3_128bits_digest(hash));
    XXH3_freeState(hash);
    return ok;
}

static bool is_unchanged(int fd, const struct stat *before) {
    struct stat now;
    return !fstat(fd, &now) && io_same_version(&now, before);
}

static int open_file(int folder_fd, const char *path) {
    return openat(folder_fd, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

static int open_next_file(BundleWriter *writer, const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash) return open_file(writer->root_fd, path);
    size_t length = (size_t)(slash - path);
    if (writer->folder_fd < 0 || writer->folder->len != length ||
        memcmp(writer->folder->str, path, length) != 0) {
        if (writer->folder_fd >= 0) close(writer->folder_fd);
        g_string_append_len(g_string_truncate(writer->folder, 0), path, (gssize)length);
        writer->folder_fd = openat(writer->root_fd, writer->folder->str, O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    return writer->folder_fd < 0 ? -1 : open_file(writer->folder_fd, slash + 1);
}

static bool is_copy_of(const BundleWriter *writer, int fd, const Member *member, const Original *original) {
    if (member->size != (uint64_t)original->status.st_size || member->mode != original->mode) return false;
    g_auto(Fd) other = open_file(writer->root_fd, original->path);
    uint64_t size = member->size, most = MIN(size, FRAME_SIZE);
    g_autofree char *ours = g_malloc(most), *theirs = g_malloc(most);
    for (uint64_t done = 0, step; done < size; done += step) {
        step = MIN(size - done, most);
        if (!read_exactly(fd, ours, step, done, NULL) || !read_exactly(other, theirs, step, done, NULL) ||
            memcmp(ours, theirs, step) != 0)
            return false;
    }
    return is_unchanged(other, &original->status);
}

static bool write_data(BundleWriter *writer, int fd, Member *member, size_t head_size, GError **error) {
    frame_writer_align(writer->frames, member->size);
    member->at = frame_writer_position(writer->frames);
    XXH3_128bits_reset(writer->hash);
    XXH3_128bits_update(writer->hash, writer->head, head_size);
    if (!frame_writer_write(writer->frames, writer->head, head_size, error)) return false;
    for (size_t done = head_size, step; done < member->size; done += step) {
        uint8_t *room = frame_writer_room(writer->frames, &step, error);
        if (!room) return false;
        step = MIN(step, member->size - done);
        if (!read_exactly(fd, room, step, done, error)) return false;
        XXH3_128bits_update(writer->hash, room, step);
        frame_writer_commit(writer->frames, step);
        progress_add(writer->progress, step);
    }
    progress_add(writer->progress, head_size);
    member->digest = to_digest(XXH3_128bits_digest(writer->hash));
    return frame_writer_write(writer->frames, NULL, tar_padded(member->size) - member->size, error);
}

static void remember(BundleWriter *writer, int64_t key, const struct stat *status, const Member *member) {
    size_t path_size = strlen(member->path) + 1;
    Original *original = g_malloc(sizeof *original + path_size);
    *original = (Original){key, *status, member->mode, member->at, member->digest};
    memcpy(original->path, member->path, path_size);
    g_hash_table_add(writer->originals, original);
}

// The header comes before the data, so a file that is longer than its head is read twice.
static bool make_repeatable(const BundleWriter *writer, int fd, Member *member, GError **error) {
    Digest digest = {0};
    if (member->size <= HEAD_SIZE)
        digest = to_digest(XXH3_128bits(writer->head, member->size));
    else if (!bundle_writer_digest(fd, member->size, &digest, error))
        return false;
    member->mtime = bundle_writer_time_of(digest.low);
    member->mode = S_IFREG | (member->mode & S_IXUSR ? 0755 : 0644);
    return true;
}

static bool add_file(BundleWriter *writer, const char *path, GError **error) {
    g_auto(Fd) fd = open_next_file(writer, path);
    struct stat status;
    if (fd < 0 || fstat(fd, &status)) return fail_errno(error, "cannot read");
    if (!S_ISREG(status.st_mode)) return fail_changed(error);
    Member member = {
        .path = path, .mode = status.st_mode, .mtime = status.st_mtim, .size = (uint64_t)status.st_size};
    size_t head_size = MIN(member.size, HEAD_SIZE);
    if (!read_exactly(fd, writer->head, head_size, 0, error)) return false;
    if (writer->repeatable && !make_repeatable(writer, fd, &member, error)) return false;
    if (!member.size) return bundle_writer_add_empty(writer, &member, error);

    // Files that share a key and differ further on take the keys after it.
    int64_t key = (int64_t)(hash_bytes(writer->head, head_size) ^ (member.size << 16 | member.mode)) / 2;
    const Original *original;
    int tries = 0;
    while ((original = g_hash_table_lookup(writer->originals, &key)) &&
           !is_copy_of(writer, fd, &member, original)) {
        original = NULL;
        if (++tries == MOST_COMPARISONS) break;
        key++;
    }
    member.link = original ? original->path : NULL;
    if (!write_header(writer, &member, error)) return false;
    member.link = NULL; // in the index it keeps its own mtime
    if (original) {
        member.at = original->at;
        member.digest = original->digest;
        progress_add(writer->progress, member.size);
    } else {
        if (!write_data(writer, fd, &member, head_size, error)) return false;
        remember(writer, key, &status, &member);
    }
    return (is_unchanged(fd, &status) || fail_changed(error)) &&
           index_builder_add(writer->index, &member, error);
}

static bool add_other(BundleWriter *writer, const char *path, GError **error) {
    struct stat status;
    char target[LIMIT_PATH + 1] = "";
    if (fstatat(writer->root_fd, path, &status, AT_SYMLINK_NOFOLLOW) ||
        (S_ISLNK(status.st_mode) && readlinkat(writer->root_fd, path, target, LIMIT_PATH) < 0))
        return fail_errno(error, "cannot read");
    if (S_ISREG(status.st_mode) || S_ISSOCK(status.st_mode)) return fail_changed(error);
    Member member = {.path = path,
                     .mode = status.st_mode,
                     .mtime = writer->repeatable ? bundle_writer_time_of(hash_bytes(target, strlen(target)))
                                                 : status.st_mtim,
                     .at = status.st_rdev,
                     .target = *target ? target : NULL};
    return bundle_writer_add_empty(writer, &member, error);
}

bool bundle_writer_add_path(BundleWriter *writer, const char *path, mode_t type, GError **error) {
    return (S_ISREG(type) ? add_file : add_other)(writer, path, error) || fail_within(error, "%s: ", path);
}

GBytes *bundle_writer_finish(BundleWriter *writer, GError **error) {
    if (!frame_writer_write(writer->frames, NULL, TAR_END_MARKER, error)) return NULL;
    g_autoptr(GBytes) frames = frame_writer_finish(writer->frames, error);
    if (!frames) return NULL;
    uint64_t size = frame_writer_position(writer->frames);
    IndexHeader facts = {.codec = writer->codec, .data_size = size, .archive_end = size};
    g_autoptr(GBytes) bytes = index_builder_finish(writer->index, facts, frames);
    if (writer->sealed) return g_steal_pointer(&bytes);
    g_auto(Index) index = {0};
    return index_open(&index, bytes, true, error) && trailer_write(writer->fd, &index, error)
               ? g_steal_pointer(&bytes)
               : NULL;
}
