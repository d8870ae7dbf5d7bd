#include "mount/stack.h"

#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "mount/entry.h"
#include "mount/notifier.h"
#include "net/url.h"
#include "source/file.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#define UNWATCHED_CHECK_MILLISECONDS 1000
#define WRITER_CHECK_MILLISECONDS 20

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
        return check_apart(stack->mount, "the cache directory", cache, error);
    if (options->loose && !(check_apart(stack->mount, "the loose directory", options->loose, error) &&
                            (stack->loose = layer_open_loose(options->loose, error))))
        return false;
    for (guint i = 0; i < options->sources->len; i++) {
        Entry *entry = entry_open(stack->mount, stack->loose, &g_array_index(options->sources, LayerSpec, i),
                                  false, error);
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
    for (guint i = 0; i < stack->entries->len; i++)
        entry_watch(stack->mount, stack->entries->pdata[i], stack->watch);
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
        if (entry_bundle(entry) && entry_bundle(entry)->file)
            file_source_pin(entry_bundle(entry)->file); // for open files
        entry_free(entry);
    }
    notifier_wait(mount->notifier, notifier_last(mount->notifier), NOTICE_PATIENCE);
    return swapped;
}

static GPtrArray *copy_entries(const Stack *stack) {
    return g_ptr_array_copy(stack->entries, NULL, NULL);
}

static void set_problem(Stack *stack, Entry *entry, const GError *cause, const struct stat *file) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stack->lock);
    g_free(entry->problem);
    entry->problem = cause ? g_strdup(cause->message) : NULL;
    bool refused = cause && error_code(cause) != EBUSY;
    if (refused && !(file->st_mode && io_same_version(file, &entry->refused)))
        log_warning("%s; the mounted version stays", cause->message);
    entry->refused = refused ? *file : (struct stat){0};
    const Bundle *bundle = entry_bundle(entry);
    entry->may_be_arriving = refused && error_code(cause) == EIO && bundle && bundle->release && bundle->file;
}

// NULL if the server has nothing new.
static Entry *ask_server(Stack *stack, Entry *old, GError **error) {
    g_autoptr(Entry) entry = entry_open(stack->mount, stack->loose, &old->spec, true, error);
    set_problem(stack, old, *error, &(struct stat){.st_ino = 1});
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stack->lock);
    old->offline = !entry && error_code(*error) == EHOSTUNREACH;
    return entry && strcmp(entry_bundle(entry)->version, entry_bundle(old)->version) != 0
               ? g_steal_pointer(&entry)
               : NULL;
}

// With `insist`, tries again even a file that was refused before. NULL if there is nothing new.
static Entry *look_on_disk(Stack *stack, Entry *old, bool insist, GError **error) {
    struct stat now = {.st_ino = 1};
    // While a route leads nowhere, the source stays where it was.
    bool routed = old->route.path && !stat(old->route.path, &now);
    g_autofree char *location = routed ? route_locate(&old->route, error) : g_strdup(old->spec.location);
    bool missing = location && stat(location, &now) && errno == ENOENT; // a clean build is under way
    bool refused = S_ISREG(now.st_mode) && io_same_version(&now, &old->refused) && !old->may_be_arriving;
    if (refused && !insist && location) return NULL;
    Entry *fresh = location && (insist || !missing)
                       ? entry_reopen(stack->mount, stack->loose, old, location, error)
                       : NULL;
    if (!fresh) set_problem(stack, old, *error, &now);
    return fresh;
}

// Only with `insist` are servers asked. Reports the first failure.
static bool reload(Stack *stack, bool insist, GError **error) {
    g_autoptr(GPtrArray) entries = copy_entries(stack);
    g_autoptr(GError) first = NULL;
    bool changed = false;
    watch_all(stack);
    tree_find_directories(stack->mount->tree);
    for (guint i = 0; i < entries->len; i++) {
        Entry *old = entries->pdata[i];
        g_autoptr(GError) cause = NULL;
        Entry *fresh = !url_detect(old->spec.location) ? look_on_disk(stack, old, insist, &cause)
                       : insist                        ? ask_server(stack, old, &cause)
                                                       : NULL;
        if (fresh) entries->pdata[i] = fresh;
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
    Entry *entry = entry_open(stack->mount, stack->loose, spec, false, error);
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
