#include "tree/layer.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/path.h"
#include "bundle/folder.h"
#include "bundle/remote.h"
#include "net/url.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

// A daemon outlives its unmount by a moment, in which the next one may already be starting.
#define LOCK_PATIENCE (2 * SECOND)

// The last component is left as it is, so that a link to a bundle can be pointed at a new one.
static char *locate(const char *path) {
    if (g_file_test(path, G_FILE_TEST_IS_DIR)) return path_resolve(path);
    g_autofree char *parent = g_path_get_dirname(path), *name = g_path_get_basename(path);
    g_autofree char *resolved = path_resolve(parent);
    return g_build_filename(resolved, name, NULL);
}

bool layer_spec_parse(LayerSpec *spec, const char *text, GError **error) {
    const char *equals = strchr(text, '=');
    if (equals && (url_detect(text) || !access(text, F_OK))) equals = NULL;
    g_autofree char *prefix = g_strndup(text, equals ? (size_t)(equals - text) : 0);
    const char *source = equals ? equals + 1 : text;
    if (!*source) return fail(error, EINVAL, "'%s' names no source", text);
    if (!(spec->prefix = path_clean(prefix, error))) return fail_within(error, "%s: ", prefix);
    g_autofree char *pin = NULL, *url = url_detect(source) ? url_parse(source, &pin, error) : NULL;
    spec->location = !url_detect(source) ? locate(source) : url ? g_strdup(source) : NULL;
    g_autofree char *base = *source == '/' ? g_strdup("/") : path_resolve(".");
    spec->given = url_detect(source) ? NULL : g_build_filename(base, source, NULL);
    return spec->location;
}

char *layer_spec_label(const LayerSpec *spec) {
    return url_detect(spec->location) ? url_public(spec->location) : g_strdup(spec->location);
}

void layer_spec_clear(LayerSpec *spec) {
    g_clear_pointer(&spec->location, g_free);
    g_clear_pointer(&spec->prefix, g_free);
    g_clear_pointer(&spec->given, g_free);
}

static Layer *layer_new(const char *location, const char *prefix, Bundle *bundle, int root_fd) {
    Layer *layer = g_atomic_rc_box_new(Layer);
    *layer = (Layer){g_strdup(location), g_strdup(prefix), bundle, root_fd, .loose = false};
    return layer;
}

static void layer_clear(void *item) {
    Layer *layer = item;
    g_free(layer->location);
    g_free(layer->prefix);
    if (layer->bundle)
        bundle_free(layer->bundle);
    else
        close(layer->root_fd);
}

Layer *layer_ref(Layer *layer) {
    return g_atomic_rc_box_acquire(layer);
}

void layer_unref(Layer *layer) {
    g_atomic_rc_box_release_full(layer, layer_clear);
}

const char *layer_kind(const Layer *layer) {
    return layer->bundle ? layer->bundle->kind : layer->loose ? "loose" : "directory";
}

GPtrArray *layer_stack_new(void) {
    return g_ptr_array_new_with_free_func((GDestroyNotify)layer_unref);
}

GPtrArray *layer_stack_without_loose(const GPtrArray *stack) {
    GPtrArray *lower = layer_stack_new();
    for (guint i = 0; i < stack->len; i++)
        if (!((Layer *)stack->pdata[i])->loose) g_ptr_array_add(lower, layer_ref(stack->pdata[i]));
    return lower;
}

static unsigned depth_of(const char *path) {
    unsigned depth = 1;
    for (; *path; path++) depth += *path == '/';
    return depth;
}

static bool is_stripped(void *components, const FolderEntry *entry) {
    return S_ISDIR(entry->type) && depth_of(entry->path) <= *(unsigned *)components;
}

static bool open_directory(GPtrArray *stack, const LayerSpec *spec, unsigned strip, GError **error) {
    g_auto(Fd) fd = open(spec->location, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return fail_errno(error, "cannot open");
    if (!strip) {
        g_ptr_array_add(stack, layer_new(spec->location, spec->prefix, NULL, g_steal_fd(&fd)));
        return true;
    }
    g_autoptr(GPtrArray) stripped = folder_list(fd, is_stripped, &strip, error);
    for (guint i = 0; stripped && i < stripped->len; i++) {
        const char *path = ((FolderEntry *)stripped->pdata[i])->path;
        if (depth_of(path) < strip) continue;
        int root_fd = openat(fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (root_fd < 0) return fail_errno(error, "cannot open %s", path);
        g_ptr_array_add(stack, layer_new(spec->location, spec->prefix, NULL, root_fd));
    }
    return stripped;
}

bool layer_stack_open(GPtrArray *stack, Store *store, const LayerSpec *spec, const BundleOptions *options,
                      GError **error) {
    bool remote = url_detect(spec->location);
    if (!remote && g_file_test(spec->location, G_FILE_TEST_IS_DIR))
        return open_directory(stack, spec, options->names.strip_components, error) ||
               fail_within(error, "%s: ", spec->location);
    Bundle *bundle = (remote ? remote_open : bundle_open)(store, spec->location, options, error);
    g_autofree char *label = layer_spec_label(spec);
    if (bundle) g_ptr_array_add(stack, layer_new(label, spec->prefix, bundle, -1));
    return bundle;
}

Layer *layer_open_loose(const char *path, GError **error) {
    g_autofree char *location = path_resolve(path);
    g_auto(Fd) fd =
        g_mkdir_with_parents(location, 0777) ? -1 : open(location, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return fail_errno_null(error, "cannot use %s as the loose directory", location);
    for (int64_t deadline = clock_now() + LOCK_PATIENCE; flock(fd, LOCK_EX | LOCK_NB); g_usleep(1000)) {
        if (errno != EWOULDBLOCK) return fail_errno_null(error, "cannot lock %s", location);
        if (clock_now() > deadline)
            return fail_null(
                error, EBUSY,
                "%s is already in use as the loose directory of another mount; unmount that one first",
                location);
    }
    Layer *layer = layer_new(location, "", NULL, g_steal_fd(&fd));
    layer->loose = true;
    return layer;
}
