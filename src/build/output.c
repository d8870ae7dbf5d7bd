#include "build/output.h"

#include "base/draft.h"
#include "base/limits.h"
#include "base/whole.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>

#define FILES_FOLDER "bundles"
#define STAGED_PREFIX ".staged-"
#define NAME_DIGITS 32
// Past this many files, flushing the whole filesystem once is faster than flushing each.
#define MOST_SYNCED_ALONE 64

typedef struct {
    char text[32];
} StagedName;

typedef struct {
    unsigned number;
    char *name;
} Staged;

struct Output {
    char *path;
    int fd, files_fd;
    atomic_uint next_number;
    GMutex lock; // guards `staged`
    GArray *staged;
};

static const char *const extensions[] = {OUTPUT_CLEAR, ".sealed", ".catalogue", NULL};

char *output_name(const ReleaseFile *file) {
    return g_strdup_printf(FILES_FOLDER "/%.*s%s", NAME_DIGITS, sha256_format(&file->sha256).text,
                           extensions[file->name ? file->encrypted : 2]);
}

static StagedName staged_name(unsigned number) {
    StagedName name;
    snprintf(name.text, sizeof name.text, STAGED_PREFIX "%u", number);
    return name;
}

static void remove_if_staged(void *output, const char *name, mode_t type) {
    if (S_ISREG(type) && g_str_has_prefix(name, STAGED_PREFIX))
        unlinkat(((Output *)output)->files_fd, name, 0);
}

static void remove_if_draft(void *output, const char *name, mode_t type) {
    if (S_ISREG(type) && g_str_has_prefix(name, DRAFT_PREFIX)) unlinkat(((Output *)output)->fd, name, 0);
}

static void staged_clear(void *staged) {
    g_free(((Staged *)staged)->name);
}

Output *output_open(const char *path, GError **error) {
    g_autofree char *files = g_build_filename(path, FILES_FOLDER, NULL);
    g_auto(Fd) fd = g_mkdir_with_parents(files, 0777) ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    g_auto(Fd) files_fd = fd < 0 ? -1 : open(files, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (files_fd < 0) return fail_errno_null(error, "cannot write a release to %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB))
        return errno == EWOULDBLOCK
                   ? fail_null(error, EBUSY, "another build is writing to %s; wait for it", path)
                   : fail_errno_null(error, "cannot lock %s", path);
    Output *output = g_new(Output, 1);
    *output = (Output){g_strdup(path), g_steal_fd(&fd), g_steal_fd(&files_fd),
                       .staged = g_array_new(false, false, sizeof(Staged))};
    g_array_set_clear_func(output->staged, staged_clear);
    io_list(output->files_fd, remove_if_staged, output);
    io_list(output->fd, remove_if_draft, output);
    return output;
}

void output_free(Output *output) {
    if (output->next_number) io_list(output->files_fd, remove_if_staged, output);
    close(output->files_fd);
    close(output->fd);
    g_array_unref(output->staged);
    g_free(output->path);
    g_free(output);
}

bool output_stat(const Output *output, const ReleaseFile *file, struct stat *status) {
    return !fstatat(output->fd, file->file, status, 0);
}

int output_create(Output *output, unsigned *number, GError **error) {
    *number = output->next_number++;
    int fd = openat(output->files_fd, staged_name(*number).text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) error_set_from_errno(error, "cannot create a file in %s/" FILES_FOLDER, output->path);
    return fd;
}

// `blocks` may be NULL.
static bool digest_file(int fd, ReleaseFile *file, GByteArray *blocks) {
    uint8_t block[RELEASE_BLOCK];
    g_autoptr(Sha256Stream) hash = sha256_stream_new();
    ssize_t got;
    for (file->size = 0; (got = io_read_at(fd, block, sizeof block, file->size, PACE_WAIT)) > 0;
         file->size += (size_t)got) {
        sha256_stream_add(hash, block, (size_t)got);
        if (blocks) g_byte_array_append(blocks, sha256_of(block, (size_t)got).bytes, SHA256_SIZE);
    }
    if (!got) file->sha256 = sha256_stream_end(hash);
    return !got;
}

static bool has_already(const Output *output, const ReleaseFile *file) {
    g_auto(Fd) fd = openat(output->fd, file->file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ReleaseFile found;
    return fd >= 0 && digest_file(fd, &found, NULL) && sha256_equal(&found.sha256, &file->sha256);
}

GBytes *output_stage(Output *output, int fd, unsigned number, ReleaseFile *file, bool *is_new,
                     GError **error) {
    g_autoptr(GByteArray) blocks = g_byte_array_new();
    if (!digest_file(fd, file, blocks)) return fail_errno_null(error, "cannot read from %s", output->path);
    g_free(file->file);
    file->file = output_name(file);
    *is_new = !has_already(output, file);
    if (*is_new) {
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&output->lock);
        g_array_append_vals(output->staged, &(Staged){number, g_strdup(file->file)}, 1);
    } else {
        unlinkat(output->files_fd, staged_name(number).text, 0);
    }
    return g_byte_array_free_to_bytes(g_steal_pointer(&blocks));
}

static bool sync_staged(const Output *output) {
    if (output->staged->len > MOST_SYNCED_ALONE) return !syncfs(output->files_fd);
    for (guint i = 0; i < output->staged->len; i++) {
        unsigned number = g_array_index(output->staged, Staged, i).number;
        g_auto(Fd) fd = openat(output->files_fd, staged_name(number).text, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || fsync(fd)) return false;
    }
    return true;
}

static bool name_staged(const Output *output) {
    for (guint i = 0; i < output->staged->len; i++) {
        const Staged *staged = &g_array_index(output->staged, Staged, i);
        if (renameat(output->files_fd, staged_name(staged->number).text, output->fd, staged->name))
            return false;
    }
    return !fsync(output->files_fd);
}

bool output_publish(Output *output, const Manifest *manifest, GError **error) {
    g_autofree char *text = manifest_format(manifest),
                    *path = g_build_filename(output->path, MANIFEST_NAME, NULL);
    size_t length = strlen(text);
    if (length > LIMIT_MANIFEST)
        return fail(error, EFBIG, "%zu bundles are more than a manifest holds; use folder labels",
                    manifest->count);
    if (!sync_staged(output) || !name_staged(output))
        return fail_errno(error, "cannot write to %s", output->path);
    output->next_number = 0;
    g_autoptr(GString) old = whole_file(output->fd, MANIFEST_NAME, length, NULL);
    if (old && old->len == length && !strcmp(old->str, text)) return true;
    return draft_write_file(path, 0666, text, length, true, error);
}

// Only names that a build gives, so that nothing else in the folder is ever deleted.
static void collect_own(void *names, const char *name, mode_t type) {
    if (S_ISREG(type) && strspn(name, "0123456789abcdef") == NAME_DIGITS &&
        g_strv_contains(extensions, name + NAME_DIGITS))
        g_hash_table_add(names, g_strconcat(FILES_FOLDER "/", name, NULL));
}

GHashTable *output_list_stale(const Output *output, const Manifest *manifest, GError **error) {
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!io_list(output->files_fd, collect_own, names))
        return fail_errno_null(error, "cannot list %s", output->path);
    g_hash_table_remove(names, manifest->catalogue.file);
    for (size_t i = 0; i < manifest->count; i++) g_hash_table_remove(names, manifest->bundles[i].file);
    return g_steal_pointer(&names);
}

const char *output_folder(const Output *output) {
    return output->path;
}
