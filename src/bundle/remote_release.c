#include "bundle/locale.h"
#include "bundle/release.h"
#include "bundle/visit.h"
#include "net/url.h"
#include "source/batch.h"
#include "source/download.h"

#include <string.h>

#define CATALOGUE_TRIES 3

static_assert(RELEASE_BLOCK == TRANSFER_BLOCK, "a transfer checks a release's digests");

// The folder on the server.
typedef struct {
    Store *store;
    char *url;
    BundleOptions options; // only `rescan`
    GHashTable *pinned;    // from ReleaseFile to Source; filled before the release is opened
} Folder;

static void folder_free(void *context) {
    Folder *folder = context;
    g_hash_table_unref(folder->pinned);
    g_free(folder->url);
    g_free(folder);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Folder, folder_free)

// A bundle is named by the digests that its bytes are checked against, not by the SHA-256 that a manifest
// claims for it. So one server cannot plant bytes under a name that another's release uses.
static Source *new_download(const Folder *folder, const ReleaseFile *file, unsigned flags) {
    const Visit naming = {.options = &folder->options};
    Sha256Text name =
        file->blocks ? visit_name(&naming, "blocks", file->blocks, release_file_blocks(file) * SHA256_SIZE)
                     : visit_name(&naming, "catalogue", &file->sha256, SHA256_SIZE);
    g_autofree char *url = url_beside(folder->url, file->file);
    RemoteFile remote = {
        folder->store, {folder->store->disk, .size = file->size}, url, .digests = file->blocks};
    g_strlcpy(remote.pages.name, name.text, sizeof remote.pages.name);
    return download_new(&remote, flags | (folder->options.rescan ? DOWNLOAD_SCRATCH : 0));
}

static Source *open_file(void *context, const ReleaseFile *file, Pace pace G_GNUC_UNUSED,
                         GError **error G_GNUC_UNUSED) {
    const Folder *folder = context;
    Source *pinned = g_hash_table_lookup(folder->pinned, file);
    return pinned ? source_ref(pinned) : new_download(folder, file, DOWNLOAD_ON_DEMAND);
}

static void want(Folder *folder, const ReleaseFile *file, GArray *spans) {
    Source *source = new_download(folder, file, 0);
    g_hash_table_insert(folder->pinned, (void *)file, source);
    source_locate(source, 0, file->size, spans);
}

static bool bring(const Visit *visit, const GArray *spans, GError **error) {
    if (!visit->offline) return batch_run(visit->store, spans, visit->label, error);
    g_autoptr(Batch) batch = batch_new(visit->store, spans);
    return !batch_size(batch) || fail_code(error, ENODATA);
}

static bool attach_catalogue(const Visit *visit, Manifest *manifest, const ReleaseOpener *opener,
                             GError **error) {
    g_autoptr(GArray) spans = source_spans_new();
    want(opener->context, &manifest->catalogue, spans);
    for (int tries = 1; bring(visit, spans, error); tries++) {
        if (release_attach_catalogue(manifest, opener, tries == CATALOGUE_TRIES ? error : NULL)) return true;
        if (spans->len)
            download_distrust(g_array_index(spans, Span, 0).source, (Range){0, manifest->catalogue.size});
        if (tries == CATALOGUE_TRIES) return fail_within(error, "%s: ", visit->label);
    }
    return false;
}

bool visit_release(Visit *visit, GBytes *text, GError **error) {
    const BundleOptions *options = visit->options;
    g_autoptr(Manifest) manifest = manifest_parse(text, error);
    if (!manifest || (visit->purpose == VISIT_OPEN && manifest->key_id &&
                      !key_ring_find(&options->keys, manifest->key_id, error)))
        return fail_within(error, "%s: ", visit->label);
    g_autoptr(Folder) folder = g_new(Folder, 1);
    *folder = (Folder){visit->store,
                       g_strdup(visit->url),
                       {.rescan = options->rescan},
                       g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)source_unref)};
    ReleaseOpener opener = {open_file, folder, folder_free};
    if (!attach_catalogue(visit, manifest, &opener, error)) return false;
    g_autoptr(GArray) spans = source_spans_new();
    for (const ReleaseFile *file = manifest->bundles; file < manifest->bundles + manifest->count; file++) {
        if (!locale_is_chosen(options->locales, file->locale)) continue;
        if (file->delivery == DELIVERY_BUILTIN || visit->purpose == VISIT_FETCH_ALL)
            want(folder, file, spans);
        else
            opener.remote = true;
    }
    if (!bring(visit, spans, error)) return false;
    if (visit->purpose != VISIT_OPEN) return true;
    opener.context = g_steal_pointer(&folder);
    visit->bundle =
        release_open(visit->store, visit->label, g_steal_pointer(&manifest), &opener, options, error);
    return visit->bundle;
}
