#include "tree/internal.h"

#include "base/limits.h"
#include "bundle/member.h"

#include <string.h>

#define COMPARE_STEP (256 * KIB)

bool content_take(Tree *tree, Node *node, Content *content, GError **error) {
    *content = (Content){node->layer ? layer_ref(node->layer) : NULL, node->entry, NULL, FD_LEASE_NONE};
    if (!node->file) return true;
    content->file = g_atomic_rc_box_acquire(node->file);
    content->lease = disk_file_lease(tree, node, S_ISREG(node->mode) ? ACCESS_READ : ACCESS_PATH);
    return content->lease.fd >= 0 || fail_errno(error, "cannot read");
}

void content_clear(Content *content) {
    fd_lease_end(&content->lease);
    g_clear_pointer(&content->file, disk_file_unref);
    g_clear_pointer(&content->layer, layer_unref);
}

ssize_t content_read(const Content *content, void *buffer, size_t length, uint64_t offset, Pace pace,
                     GError **error) {
    if (!content->layer) return 0;
    if (content->file) {
        ssize_t got = io_read_at(content->lease.fd, buffer, length, offset, pace);
        if (got < 0) error_set_from_errno(error, "cannot read");
        return got;
    }
    uint64_t size = layer_entry(content->layer, content->entry)->size;
    length = offset < size ? MIN(length, size - offset) : 0;
    return member_read(content->layer->bundle, content->entry, buffer, length, offset, pace, error)
               ? (ssize_t)length
               : -1;
}

static bool copy_data_extents(int from, int to, uint64_t length) {
    for (off_t start = 0, end; (uint64_t)start < length; start = end) {
        if ((start = lseek(from, start, SEEK_DATA)) < 0) return errno == ENXIO;
        if ((end = lseek(from, start, SEEK_HOLE)) < 0) return false;
        uint64_t first = MIN((uint64_t)start, length), last = MIN((uint64_t)end, length);
        if (!io_copy(from, first, to, first, last - first)) return false;
    }
    return true;
}

bool content_copy(const Content *content, int fd, uint64_t length, GError **error) {
    if (!content->layer) return true;
    if (!content->file)
        return member_copy(content->layer->bundle, content->entry, fd,
                           MIN(length, layer_entry(content->layer, content->entry)->size), error);
    struct stat before, after;
    int from = content->lease.fd;
    if (fstat(from, &before)) return fail_errno(error, "cannot read");
    length = MIN(length, (uint64_t)before.st_size);
    if (!copy_data_extents(from, fd, length) || ftruncate(fd, (off_t)length) || fstat(from, &after))
        return fail_errno(error, "cannot copy");
    return !length || io_same_version(&before, &after) ||
           fail(error, EIO, "it changed while it was being copied");
}

static const Digest *digest_of(const Content *content) {
    const Bundle *bundle = content->layer ? content->layer->bundle : NULL;
    return bundle && bundle->index.digests ? &bundle->index.digests[content->entry] : NULL;
}

bool content_compare(const Content *a, const Content *b, uint64_t size, bool *same, GError **error) {
    *same = true;
    if (digest_of(a) && digest_of(b)) {
        *same = !memcmp(digest_of(a), digest_of(b), sizeof(Digest));
        return true;
    }
    size_t step = MIN(size, COMPARE_STEP);
    g_autofree char *first = g_malloc(step), *second = g_malloc(step);
    for (uint64_t done = 0; *same && done < size; done += step) {
        ssize_t first_size = content_read(a, first, step, done, PACE_WAIT, error);
        ssize_t second_size = first_size < 0 ? -1 : content_read(b, second, step, done, PACE_WAIT, error);
        if (second_size < 0) return false;
        *same = first_size == second_size && !memcmp(first, second, (size_t)first_size);
    }
    return true;
}

char *content_read_link(const Content *content, GError **error) {
    if (!content->layer) return g_strdup(".");
    if (!content->file)
        return g_strdup(content->layer->bundle->index.strings +
                        layer_entry(content->layer, content->entry)->at);
    char target[LIMIT_PATH];
    ssize_t length = readlinkat(content->lease.fd, "", target, sizeof target);
    return length < 0 ? fail_errno_null(error, "cannot read the link") : g_strndup(target, (size_t)length);
}

static bool take_unlocked(Tree *tree, Node *node, mode_t type, Content *content, GError **error) {
    if ((node->mode & S_IFMT) != type) return fail_code(error, S_ISDIR(node->mode) ? EISDIR : EINVAL);
    TREE_LOCKED(tree);
    return content_take(tree, node, content, error);
}

ssize_t tree_read(Tree *tree, Node *file, void *buffer, size_t length, uint64_t offset, Pace pace,
                  GError **error) {
    if (file->expansion) return template_read(tree, file, buffer, length, offset, pace, error);
    g_auto(Content) content = {0};
    return take_unlocked(tree, file, S_IFREG, &content, error)
               ? content_read(&content, buffer, length, offset, pace, error)
               : -1;
}

bool tree_copy(Tree *tree, Node *file, int fd, GError **error) {
    g_auto(Content) content = {0};
    return take_unlocked(tree, file, S_IFREG, &content, error) && content_copy(&content, fd, COPY_ALL, error);
}

char *tree_read_link(Tree *tree, Node *link, GError **error) {
    g_auto(Content) content = {0};
    return take_unlocked(tree, link, S_IFLNK, &content, error) ? content_read_link(&content, error) : NULL;
}

Layer *tree_origin(Tree *tree, Node *node, uint64_t *offset) {
    TREE_LOCKED(tree);
    const IndexEntry *entry =
        node->layer && node->layer->bundle ? layer_entry(node->layer, node->entry) : NULL;
    *offset = entry && S_ISREG(entry->mode) && !entry->sparse ? entry->at : 0;
    return node->layer ? layer_ref(node->layer) : NULL;
}
