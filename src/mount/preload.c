#include "mount/preload.h"

#include "base/clock.h"
#include "base/path.h"
#include "bundle/release.h"
#include "source/batch.h"
#include "tree/walk.h"

#include <inttypes.h>
#include <string.h>

#define REPORT_TIME (100 * MILLISECOND)

bool preload_locate(Tree *tree, const TreeEntry *file, uint64_t offset, uint64_t length, GArray *spans) {
    uint64_t at, size = (uint64_t)file->status.st_size;
    if (!S_ISREG(file->status.st_mode) || offset >= size) return false;
    g_autoptr(Layer) layer = tree_origin(tree, file->node, &at);
    guint before = spans->len;
    if (layer && layer->bundle)
        source_locate(layer->bundle->data, at + offset, MIN(length, size - offset), spans);
    return spans->len > before;
}

typedef struct {
    Tree *tree;
    GArray *spans;
    GPtrArray *files; // their paths
} Wanted;

static void want_file(Wanted *wanted, const TreeEntry *entry) {
    char *path = S_ISREG(entry->status.st_mode) ? tree_path(wanted->tree, entry->node) : NULL;
    if (path) g_ptr_array_add(wanted->files, path);
    preload_locate(wanted->tree, entry, 0, UINT64_MAX, wanted->spans);
}

// A file that was deleted, or a link that leads nowhere, leaves nothing to bring in.
static void want_if_there(Wanted *wanted, const char *path) {
    TreeEntry entry;
    if (!tree_resolve(wanted->tree, path, true, &entry, NULL)) return;
    want_file(wanted, &entry);
    tree_forget(wanted->tree, entry.node, 1);
}

static bool want_child(void *wanted, const char *path, const TreeEntry *entry, GError **error G_GNUC_UNUSED) {
    if (S_ISLNK(entry->status.st_mode)) want_if_there(wanted, path);
    want_file(wanted, entry);
    return true;
}

static bool want_path(Wanted *wanted, const char *path, GError **error) {
    TreeEntry entry;
    if (!tree_resolve(wanted->tree, path, true, &entry, error)) return false;
    g_autofree char *template = strchr(path, '|') ? g_strndup(path, strcspn(path, "|")) : NULL;
    if (template) want_if_there(wanted, template);
    want_file(wanted, &entry);
    bool ok = !S_ISDIR(entry.status.st_mode) ||
              tree_walk(wanted->tree, entry.node, path, want_child, wanted, error);
    tree_forget(wanted->tree, entry.node, 1);
    return ok;
}

// A release's references hold even for a file that another layer overrides.
static void want_references(Wanted *wanted, const Layer *layer) {
    g_autoptr(GPtrArray) own = g_ptr_array_new();
    size_t skipped = *layer->prefix ? strlen(layer->prefix) + 1 : 0;
    for (guint i = 0; i < wanted->files->len; i++) {
        char *path = wanted->files->pdata[i];
        if (strlen(path) > skipped && path_is_within(path, layer->prefix))
            g_ptr_array_add(own, path + skipped);
    }
    g_ptr_array_add(own, NULL);
    g_auto(GStrv) references = release_references(layer->bundle->release, (const char *const *)own->pdata);
    for (char **reference = references; *reference; reference++) {
        g_autofree char *path = path_join(layer->prefix, *reference);
        want_if_there(wanted, path);
    }
}

static bool download(Store *store, const GArray *spans, Connection *connection, GError **error) {
    g_autoptr(Progress) progress = progress_new(PROGRESS_NONE, "", "", 0);
    g_autoptr(Batch) batch = batch_new(store, spans);
    if (!batch_start(batch, progress, error)) return false;
    g_autofree char *total = g_strdup_printf("%" PRIu64, batch_size(batch));
    for (bool first = true, ended = false; !ended; first = false) {
        ended = batch_wait(batch, first ? 0 : REPORT_TIME);
        g_autofree char *done = g_strdup_printf("%" PRIu64, progress_done(progress));
        if (!connection_send_row(connection, (const char *[]){done, total, NULL}, error)) return false;
    }
    if (!batch_finish(batch, error)) return false;
    g_autoptr(Batch) evicted = batch_new(store, spans);
    return !batch_size(evicted) ||
           fail(error, EDQUOT, "it does not all fit the disk quota; raise --disk-quota");
}

bool preload_run(Mount *mount, Connection *connection, char **paths, GError **error) {
    g_autoptr(GArray) spans = source_spans_new();
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free), stack = tree_stack(mount->tree);
    Wanted wanted = {mount->tree, spans, files};
    for (; *paths; paths++)
        if (!want_path(&wanted, *paths, error)) return false;
    for (guint i = 0; i < stack->len; i++) {
        const Layer *layer = stack->pdata[i];
        if (layer->bundle && layer->bundle->release) want_references(&wanted, layer);
    }
    return download(mount->store, spans, connection, error);
}
