#include "mount/stack.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "bundle/release.h"
#include "mount/notifier.h"
#include "mount/source_watch.h"
#include "net/url.h"
#include "source/file.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#define UNWATCHED_CHECK_MILLISECONDS 1000
#define WRITER_CHECK_MILLISECONDS 20

typedef struct {
    LayerSpec spec;
    GPtrArray *layers;
    char *problem;        // why the file now at the location is not the one mounted
    struct stat refused;  // that file
    bool may_be_arriving; // it is a release's manifest, whose other files may yet be copied
    bool offline;         // its server was down when it was last asked for a new version
} Entry;

struct Stack {
    Mount *mount;
    Layer *loose;
    GThread *thread;
    int wake_fd;
    GMutex turn; // held through a change; guards `watch`
    SourceWatch *watch;
    atomic_bool stopping;
    GMutex lock; // with `turn`, to change `entries` or what is in them; either, to read
    GPtrArray *entries;
};

static void entry_free(void *item) {
    Entry *entry = item;
    layer_spec_clear(&entry->spec);
    g_ptr_array_unref(entry->layers);
    g_free(entry->problem);
    g_free(entry);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Entry, entry_free)

static const Bundle *bundle_of(const Entry *entry) {
    return entry->layers->len ? ((Layer *)entry->layers->pdata[0])->bundle : NULL;
}

// The daemon would wait for its own answer.
static bool check_apart(const Stack *stack, const char *what, const char *path, GError **error) {
    const char *mountpoint = stack->mount->options->mountpoint;
    g_autofree char *resolved = path_is_within(path, mountpoint) ? g_strdup(path) : path_resolve(path);
    if (path_is_within(resolved, mountpoint))
        return fail(error, EINVAL, "%s %s would be hidden by the mount at %s; keep them apart", what, path,
                    mountpoint);
    return !path_is_within(mountpoint, resolved) ||
           fail(error, EINVAL, "the mount point %s lies inside %s %s; keep them apart", mountpoint, what,
                path);
}

static Entry *entry_open(const Stack *stack, const LayerSpec *spec, bool needs_server, GError **error) {
    const Mount *mount = stack->mount;
    BundleOptions options = mount->options->bundle;
    options.needs_server = needs_server;
    g_autoptr(Entry) entry = g_new(Entry, 1);
    *entry = (Entry){{g_strdup(spec->location), g_strdup(spec->prefix)}, .layers = layer_stack_new()};
    if (!(url_detect(spec->location) || check_apart(stack, "the source", spec->location, error)) ||
        !layer_stack_open(entry->layers, mount->store, spec, &options, error))
        return NULL;
    entry->offline = bundle_of(entry) && bundle_of(entry)->offline;
    const char *loose = stack->loose ? stack->loose->location : NULL;
    if (loose && !bundle_of(entry) &&
        (path_is_within(loose, spec->location) || path_is_within(spec->location, loose)))
        return fail_null(error, EINVAL,
                         "the source %s overlaps the loose directory, so it would not be read-only",
                         spec->location);
    return g_steal_pointer(&entry);
}

static GPtrArray *layers_of(const Stack *stack, const GPtrArray *entries) {
    GPtrArray *layers = layer_stack_new();
    for (guint i = 0; i < entries->len; i++) {
        const GPtrArray *own = ((Entry *)entries->pdata[i])->layers;
        for (guint j = 0; j < own->len; j++) g_ptr_array_add(layers, layer_ref(own->pdata[j]));
    }
    if (stack->loose) g_ptr_array_add(layers, layer_ref(stack->loose));
    return layers;
}

GPtrArray *stack_layers(Stack *stack) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stack->lock);
    return layers_of(stack, stack->entries);
}

static bool open_all(Stack *stack, GError **error) {
    const MountOptions *options = stack->mount->options;
    const char *cache = disk_cache_directory(stack->mount->store->disk);
    if (path_is_within(cache, options->mountpoint))
        return check_apart(stack, "the cache directory", cache, error);
    if (options->loose && !(check_apart(stack, "the loose directory", options->loose, error) &&
                            (stack->loose = layer_open_loose(options->loose, error))))
        return false;
    for (guint i = 0; i < options->sources->len; i++) {
        Entry *entry = entry_open(stack, &g_array_index(options->sources, LayerSpec, i), false, error);
        if (!entry) return false;
        g_ptr_array_add(stack->entries, entry);
    }
    return true;
}

Stack *stack_open(Mount *mount, GError **error) {
    Stack *stack = g_new0(Stack, 1);
    stack->mount = mount;
    stack->entries = g_ptr_array_new();
    stack->watch = source_watch_new();
    stack->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (open_all(stack, error)) return stack;
    stack_free(stack);
    return NULL;
}

void stack_free(Stack *stack) {
    for (guint i = 0; i < stack->entries->len; i++) entry_free(stack->entries->pdata[i]);
    g_ptr_array_unref(stack->entries);
    g_clear_pointer(&stack->loose, layer_unref);
    source_watch_free(stack->watch);
    close(stack->wake_fd);
    g_free(stack);
}

static void watch_all(Stack *stack) {
    source_watch_begin(stack->watch);
    for (guint i = 0; i < stack->entries->len; i++) {
        const Entry *entry = stack->entries->pdata[i];
        if (!url_detect(entry->spec.location)) source_watch_add(stack->watch, entry->spec.location);
    }
    if (stack->loose) source_watch_add(stack->watch, stack->loose->location);
}

// Takes `entries` over, and frees those that end up on the losing side.
static bool swap(Stack *stack, GPtrArray *entries, GError **error) {
    Mount *mount = stack->mount;
    g_autoptr(GPtrArray) layers = layers_of(stack, entries);
    bool swapped = tree_swap(mount->tree, layers, error);
    g_autoptr(GPtrArray) losing = swapped ? stack->entries : entries;
    g_mutex_lock(&stack->lock);
    if (swapped) stack->entries = entries;
    g_mutex_unlock(&stack->lock);
    g_autoptr(GHashTable) kept = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < stack->entries->len; i++) g_hash_table_add(kept, stack->entries->pdata[i]);
    for (guint i = 0; i < losing->len; i++) {
        Entry *entry = losing->pdata[i];
        if (g_hash_table_contains(kept, entry)) continue;
        if (bundle_of(entry) && bundle_of(entry)->file)
            file_source_pin(bundle_of(entry)->file); // for open files
        entry_free(entry);
    }
    notifier_wait(mount->notifier, notifier_last(mount->notifier), NOTICE_PATIENCE);
    return swapped;
}

static GPtrArray *copy_entries(const Stack *stack) {
    return g_ptr_array_copy(stack->entries, NULL, NULL);
}

static Entry *reopen(const Stack *stack, const Entry *old, GError **error) {
    if (io_has_writer(old->spec.location))
        return fail_null(error, EBUSY, "%s is still being written", old->spec.location);
    g_autoptr(Entry) entry = entry_open(stack, &old->spec, false, error);
    if (entry && bundle_of(entry) &&
        bundle_of(entry)->index.header->flags & ~bundle_of(old)->index.header->flags & INDEX_LACKS_END_MARKER)
        return fail_null(error, EIO, "%s: truncated: it has no end-of-archive marker", old->spec.location);
    Release *release = entry && bundle_of(entry) ? bundle_of(entry)->release : NULL;
    if (release && !release_check_present(release, error))
        return fail_within_null(error, "%s: ", old->spec.location);
    return g_steal_pointer(&entry);
}

static void set_problem(Stack *stack, Entry *entry, const GError *cause, const struct stat *file) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stack->lock);
    g_free(entry->problem);
    entry->problem = cause ? g_strdup(cause->message) : NULL;
    bool refused = cause && error_code(cause) != EBUSY;
    if (refused && !(entry->may_be_arriving && io_same_version(file, &entry->refused)))
        log_warning("%s; the mounted version stays", cause->message);
    entry->refused = refused ? *file : (struct stat){0};
    entry->may_be_arriving =
        refused && error_code(cause) == EIO && bundle_of(entry)->release && bundle_of(entry)->file;
}

// NULL if the server has nothing new.
static Entry *ask_server(Stack *stack, Entry *old, GError **error) {
    g_autoptr(Entry) entry = entry_open(stack, &old->spec, true, error);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stack->lock);
    old->offline = !entry && error_code(*error) == EHOSTUNREACH;
    return entry && strcmp(bundle_of(entry)->version, bundle_of(old)->version) != 0 ? g_steal_pointer(&entry)
                                                                                    : NULL;
}

// With `insist`, asks servers, and tries again even a file that was refused before. Reports the first
// failure.
static bool reload(Stack *stack, bool insist, GError **error) {
    g_autoptr(GPtrArray) entries = copy_entries(stack);
    g_autoptr(GError) first = NULL;
    bool changed = false;
    watch_all(stack);
    tree_find_directories(stack->mount->tree);
    for (guint i = 0; i < entries->len; i++) {
        Entry *old = entries->pdata[i];
        struct stat now = {.st_ino = 1};
        bool remote = url_detect(old->spec.location);
        if (remote ? !insist : !bundle_of(old) || !bundle_of(old)->file) continue;
        bool missing = !remote && stat(old->spec.location, &now) && errno == ENOENT;
        if (!insist && missing) set_problem(stack, old, NULL, &now); // a clean build is under way
        if (!insist && (missing || (io_same_version(&now, &old->refused) && !old->may_be_arriving))) continue;
        g_autoptr(GError) cause = NULL;
        Entry *fresh = remote                                         ? ask_server(stack, old, &cause)
                       : file_source_is_current(bundle_of(old)->file) ? NULL
                                                                      : reopen(stack, old, &cause);
        if (fresh)
            entries->pdata[i] = fresh;
        else
            set_problem(stack, old, cause, &now);
        changed |= fresh != NULL;
        if (!first) first = g_steal_pointer(&cause);
    }
    if (changed && !swap(stack, g_steal_pointer(&entries), error)) return false;
    if (!first) return true;
    g_propagate_error(error, g_steal_pointer(&first));
    return false;
}

static void *run(void *context) {
    Stack *stack = context;
    // The first round finds what changed before the watches were there.
    for (bool due = true; !stack->stopping;) {
        g_mutex_lock(&stack->turn);
        if (source_watch_take_events(stack->watch) || due) reload(stack, false, NULL);
        // A writer's event comes a moment before the kernel stops counting it.
        bool again = false, unwatched = !source_watch_is_complete(stack->watch);
        for (guint i = 0; i < stack->entries->len; i++) {
            const Entry *entry = stack->entries->pdata[i];
            again |= entry->problem && !entry->refused.st_ino;
            unwatched |= entry->may_be_arriving;
        }
        int timeout = unwatched ? UNWATCHED_CHECK_MILLISECONDS : again ? WRITER_CHECK_MILLISECONDS : -1;
        g_mutex_unlock(&stack->turn);
        struct pollfd waits[] = {{source_watch_fd(stack->watch), POLLIN, 0}, {stack->wake_fd, POLLIN, 0}};
        due =
            poll(waits, G_N_ELEMENTS(waits), timeout) == 0 || !eventfd_read(stack->wake_fd, &(eventfd_t){0});
    }
    return NULL;
}

void stack_start_watching(Stack *stack) {
    stack->thread = g_thread_new("bundles", run, stack);
}

void stack_stop_watching(Stack *stack) {
    stack->stopping = true;
    eventfd_write(stack->wake_fd, 1);
    g_thread_join(stack->thread);
}

bool stack_add(Stack *stack, const LayerSpec *spec, GError **error) {
    g_autoptr(GMutexLocker) turn = g_mutex_locker_new(&stack->turn);
    Entry *entry = entry_open(stack, spec, false, error);
    if (!entry) return false;
    GPtrArray *entries = copy_entries(stack);
    g_ptr_array_add(entries, entry);
    eventfd_write(stack->wake_fd, 1); // to watch it
    return swap(stack, entries, error);
}

bool stack_remove(Stack *stack, const LayerSpec *spec, GError **error) {
    g_autoptr(GMutexLocker) turn = g_mutex_locker_new(&stack->turn);
    g_autofree char *label = layer_spec_label(spec);
    for (guint i = stack->entries->len; i--;) {
        const LayerSpec *mounted = &((Entry *)stack->entries->pdata[i])->spec;
        g_autofree char *shown = layer_spec_label(mounted);
        if ((strcmp(mounted->location, spec->location) != 0 && strcmp(shown, spec->location) != 0) ||
            (*spec->prefix && strcmp(mounted->prefix, spec->prefix) != 0))
            continue;
        if (stack->entries->len == 1)
            return fail(error, EINVAL, "%s is the only source; add another first", label);
        GPtrArray *entries = copy_entries(stack);
        g_ptr_array_remove_index(entries, i);
        return swap(stack, entries, error);
    }
    return fail(error, ENOENT, "%s is not a layer of this mount", label);
}

bool stack_refresh(Stack *stack, GError **error) {
    g_autoptr(GMutexLocker) turn = g_mutex_locker_new(&stack->turn);
    return reload(stack, true, error);
}

static json_t *describe_layer(const Layer *layer, const char *problem) {
    json_t *object = json_pack("{so so ss}", "source", text_to_json(layer->location), "prefix",
                               text_to_json(layer->prefix), "kind", layer_kind(layer));
    if (layer->bundle) json_object_set_new(object, "entries", json_integer(layer->bundle->index.count - 1));
    if (problem) json_object_set_new(object, "error", text_to_json(problem));
    return object;
}

json_t *stack_describe(Stack *stack) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stack->lock);
    json_t *layers = json_array();
    for (guint i = 0; i < stack->entries->len; i++) {
        const Entry *entry = stack->entries->pdata[i];
        if (!entry->layers->len) continue;
        json_t *layer = describe_layer(entry->layers->pdata[0], entry->problem);
        if (url_detect(entry->spec.location))
            json_object_set_new(layer, "offline", json_boolean(entry->offline));
        json_array_append_new(layers, layer);
    }
    if (stack->loose) json_array_append_new(layers, describe_layer(stack->loose, NULL));
    return layers;
}
