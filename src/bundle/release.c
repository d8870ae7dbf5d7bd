#include "bundle/release.h"

#include "base/log.h"
#include "base/path.h"
#include "bundle/catalogue.h"
#include "bundle/locale.h"
#include "bundle/shelf.h"
#include "bundle/view.h"
#include "source/file.h"
#include "source/framed.h"

#include <inttypes.h>

#define VERIFY_STEP (16 * RELEASE_BLOCK)

struct Release {
    Source *shelf;
    const Manifest *manifest; // the shelf's
    Catalogue catalogue;
    View view; // owns its strings
    char **plain_dirs;
    GOnce graph;
};
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Release, release_free)

void release_free(Release *release) {
    source_unref(release->shelf);
    catalogue_clear(&release->catalogue);
    g_free((char *)release->view.locales);
    g_free((char *)release->view.names.encoding);
    if (release->graph.retval) g_hash_table_unref(release->graph.retval);
    g_strfreev(release->plain_dirs);
    g_free(release);
}

const Manifest *release_manifest(const Release *release) {
    return release->manifest;
}

static GBytes *read_whole(Source *file, GError **error) {
    g_autofree void *bytes = g_try_malloc(file->size + 1);
    if (!bytes) return fail_null(error, ENOMEM, "it does not fit in memory");
    if (!source_read(file, bytes, file->size, 0, PACE_WAIT, error)) return NULL;
    return g_bytes_new_take(g_steal_pointer(&bytes), file->size);
}

bool release_attach_catalogue(Manifest *manifest, const ReleaseOpener *opener, GError **error) {
    if (manifest->stored_catalogue) return true;
    g_autoptr(Source) file = opener->open(opener->context, &manifest->catalogue, PACE_WAIT, error);
    g_autoptr(GBytes) stored = file ? read_whole(file, error) : NULL;
    return (stored && catalogue_attach(manifest, stored, error)) ||
           fail_within(error, "%s: ", manifest->catalogue.file);
}

// The folders whose rule sets `template` to `enabled`.
static char **show_template_dirs(const Release *release, bool enabled) {
    GPtrArray *folders = g_ptr_array_new();
    View locales_only = {.locales = release->view.locales, .locale_folders = release->view.locale_folders};
    GHashTableIter next;
    g_hash_table_iter_init(&next, release->catalogue.template_folders);
    for (void *stored, *value; g_hash_table_iter_next(&next, &stored, &value);) {
        g_autofree char *merged = NULL;
        char *shown;
        // What stripping leaves of a folder that it removes whole is the root.
        if ((value != NULL) == enabled && view_path(&locales_only, stored, true, &merged, NULL) && merged &&
            view_path(&(View){release->view.names}, merged, true, &shown, NULL) && (shown || enabled))
            g_ptr_array_add(folders, shown ? shown : g_strdup(""));
    }
    g_ptr_array_add(folders, NULL);
    return (char **)g_ptr_array_free(folders, false);
}

char **release_plain_dirs(const Release *release) {
    return release->plain_dirs;
}

static void warn_if_no_locale_matches(const char *label, const Manifest *manifest, const char *chosen) {
    const char *example = NULL;
    for (size_t i = 0; chosen && i < manifest->count; i++) {
        if (!manifest->bundles[i].locale) continue;
        example = manifest->bundles[i].locale;
        if (locale_rank(chosen, example) >= 0) return;
    }
    if (example) log_warning("%s has none of the locales '%s'; it has '%s', for one", label, chosen, example);
}

static bool open_index(const Release *release, Index *index, GError **error) {
    g_auto(Index) stored = {0};
    if (!index_open(&stored, release->catalogue.index, false, error)) return false;
    if (stored.header->codec != CODEC_ZSTD) return fail(error, EIO, "its index is damaged");
    g_autoptr(GBytes) shown =
        view_index(&release->view, &stored, index_mtime(&stored.entries[INDEX_ROOT]), error);
    return shown && index_open(index, shown, true, error);
}

Bundle *release_open(Store *store, const char *label, Manifest *manifest, const ReleaseOpener *opener,
                     const BundleOptions *options, GError **error) {
    g_autoptr(Release) release = g_new(Release, 1);
    *release = (Release){.shelf = shelf_new(manifest, opener), .manifest = manifest, .graph = G_ONCE_INIT};
    const Key *key = manifest->key_id ? key_ring_find(&options->keys, manifest->key_id, error) : NULL;
    if ((manifest->key_id && !key) || !release_attach_catalogue(manifest, opener, error) ||
        !catalogue_decode(&release->catalogue, manifest, key, error))
        return fail_within_null(error, "%s: ", label);
    if (key) shelf_unlock(release->shelf, key);
    GHashTable *locale_folders = release->catalogue.locale_folders;
    release->view =
        (View){options->names, g_hash_table_size(locale_folders) ? g_strdup(options->locales) : NULL,
               locale_folders};
    release->view.names.encoding = g_strdup(options->names.encoding);
    Index index;
    if (!open_index(release, &index, error)) return fail_within_null(error, "%s: ", label);
    warn_if_no_locale_matches(label, manifest, options->locales);

    g_autoptr(GBytes) frames = index_frames(&index);
    Bundle *bundle = g_new(Bundle, 1);
    *bundle = (Bundle){.label = g_strdup(label),
                       .kind = "release",
                       .index = index,
                       .data = framed_source_new(store, release->shelf, CODEC_ZSTD, frames, NULL),
                       .template_dirs = show_template_dirs(release, true)};
    release->plain_dirs = show_template_dirs(release, false);
    bundle->release = g_steal_pointer(&release);
    return bundle;
}

bool release_detect(Source *file) {
    char head[MANIFEST_HEAD];
    size_t length = MIN(file->size, sizeof head);
    return source_read(file, head, length, 0, PACE_WAIT, NULL) && manifest_detect(head, length);
}

Manifest *release_read_manifest(Source *file, GError **error) {
    if (!manifest_check_size(file->size, error)) return NULL;
    g_autoptr(GBytes) text = read_whole(file, error);
    return text ? manifest_parse(text, error) : NULL;
}

typedef struct {
    Store *store;
    char *folder;
} LocalFolder;

static Source *open_local(void *context, const ReleaseFile *file, Pace pace, GError **error) {
    (void)pace;
    const LocalFolder *local = context;
    g_autofree char *path = g_build_filename(local->folder, file->file, NULL);
    g_autoptr(GError) cause = NULL;
    g_autoptr(Source) source = file_source_open(local->store, path, &cause);
    // Not ENOENT, which would tell a reader that its own file is missing.
    if (!source) return fail_null(error, EIO, "%s", cause->message);
    if (source->size == file->size) return g_steal_pointer(&source);
    return fail_null(error, EIO, "damaged: it has %" PRIu64 " bytes, and the manifest says %" PRIu64,
                     source->size, file->size);
}

static void local_free(void *local) {
    g_free(((LocalFolder *)local)->folder);
    g_free(local);
}

Bundle *release_open_local(Store *store, const char *path, Source *file, const BundleOptions *options,
                           GError **error) {
    Manifest *manifest = release_read_manifest(file, error);
    if (!manifest) return fail_within_null(error, "%s: ", path);
    g_autofree char *resolved = path_resolve(path);
    LocalFolder *local = g_new(LocalFolder, 1);
    *local = (LocalFolder){store, g_path_get_dirname(resolved)};
    Bundle *bundle =
        release_open(store, path, manifest, &(ReleaseOpener){open_local, local, local_free}, options, error);
    if (bundle) bundle->file = source_ref(file);
    return bundle;
}

static char *shown_path(const Release *release, uint32_t place) {
    const char *stored;
    char *shown;
    g_variant_get_child(release->catalogue.paths, place, "^&ay", &stored);
    view_path(&release->view, stored, false, &shown, NULL);
    return shown;
}

// Maps each shown path to a GPtrArray of those that it refers to.
static void *make_graph(void *context) {
    const Release *release = context;
    GHashTable *graph =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    size_t size;
    const Reference *references = g_bytes_get_data(release->catalogue.references, &size);
    for (size_t i = 0; i < size / sizeof(Reference); i++) {
        g_autofree char *from = shown_path(release, references[i].from),
                        *to = shown_path(release, references[i].to);
        if (!from || !to) continue;
        GPtrArray *targets = g_hash_table_lookup(graph, from);
        if (!targets)
            g_hash_table_insert(graph, g_steal_pointer(&from),
                                targets = g_ptr_array_new_with_free_func(g_free));
        g_ptr_array_add(targets, g_steal_pointer(&to));
    }
    return graph;
}

char **release_references(Release *release, const char *const *paths) {
    GHashTable *graph = g_once(&release->graph, make_graph, release);
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) queue = g_ptr_array_new();
    for (; *paths; paths++)
        if (g_hash_table_add(seen, (char *)*paths)) g_ptr_array_add(queue, (char *)*paths);
    guint given = queue->len;
    for (guint i = 0; i < queue->len; i++) {
        const GPtrArray *targets = g_hash_table_lookup(graph, queue->pdata[i]);
        for (guint j = 0; targets && j < targets->len; j++)
            if (g_hash_table_add(seen, targets->pdata[j])) g_ptr_array_add(queue, targets->pdata[j]);
    }
    g_ptr_array_add(queue, NULL);
    return g_strdupv((char **)queue->pdata + given);
}

bool release_check_present(Release *release, GError **error) {
    for (size_t i = 0; i < release->manifest->count; i++) {
        const ReleaseFile *bundle = &release->manifest->bundles[i];
        if (locale_is_chosen(release->view.locales, bundle->locale) &&
            !shelf_read_stored(release->shelf, (ReleaseRange){bundle, 0, 0}, NULL, PACE_WAIT, error))
            return false;
    }
    return true;
}

static bool verify_bundle(Release *release, const ReleaseFile *bundle, Progress *progress, GError **error) {
    g_autofree uint8_t *buffer = g_malloc(MIN(bundle->size, VERIFY_STEP));
    g_autoptr(Sha256Stream) hash = sha256_stream_new();
    for (ReleaseRange range = {bundle, 0, 0}; range.offset < bundle->size; range.offset += range.length) {
        range.length = MIN(bundle->size - range.offset, VERIFY_STEP);
        if (!shelf_read_stored(release->shelf, range, buffer, PACE_WAIT, error)) return false;
        sha256_stream_add(hash, buffer, range.length);
        progress_add(progress, range.length);
    }
    Sha256 found = sha256_stream_end(hash);
    return sha256_equal(&found, &bundle->sha256) ||
           fail(error, EIO, "%s: damaged: its SHA-256 is not the one in the manifest", bundle->file);
}

bool release_verify(Release *release, Progress *progress, GError **error) {
    for (size_t i = 0; i < release->manifest->count; i++)
        if (!verify_bundle(release, &release->manifest->bundles[i], progress, error)) return false;
    return true;
}
