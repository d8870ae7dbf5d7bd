#include "mount/launch.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "mount/helper.h"
#include "mount/preload.h"
#include "net/url.h"
#include "source/batch.h"

#include <inttypes.h>
#include <string.h>

#define STOP_CHECK_TIME (20 * MILLISECOND)

struct Launch {
    Mount *mount;
    ProfileWriter *writer;
    GArray *steps;
    GThread *thread;
    atomic_bool busy;
    GString *unsent; // steps for the helper
};

Launch *launch_new(Mount *mount, GError **error) {
    const char *record = mount->options->record, *preload = mount->options->preload;
    // One file can be given for both, also before the first launch has made it.
    if (record && preload && !strcmp(record, preload) && !g_file_test(preload, G_FILE_TEST_EXISTS))
        preload = NULL;
    g_autoptr(GArray) steps = preload ? profile_load(preload, error) : NULL;
    ProfileWriter *writer = NULL;
    if ((preload && !steps) || (record && !(writer = profile_writer_new(record, error)))) return NULL;
    // A name that the helper has looked up is never asked for again, so the old steps carry over.
    for (guint i = 0; writer && steps && i < steps->len; i++)
        profile_writer_add(writer, &g_array_index(steps, ProfileStep, i));
    Launch *launch = g_new(Launch, 1);
    *launch = (Launch){mount, writer, g_steal_pointer(&steps), .unsent = g_string_new("")};
    return launch;
}

void launch_record(Launch *launch, Node *node, const char *name, const ProfileStep *step) {
    if (!launch->writer) return;
    g_autofree char *base = tree_path(launch->mount->tree, node);
    g_autofree char *path = !base ? NULL : name ? path_join(base, name) : g_strdup(base);
    g_autofree char *loadable = path ? path_clean(path, NULL) : NULL;
    if (loadable)
        profile_writer_add(launch->writer, &(ProfileStep){step->kind, loadable, step->offset, step->length});
}

static void flush(Launch *launch) {
    Helper *helper = launch->mount->helper;
    Task task = {TASK_REHEARSE, .directory = "", launch->unsent->str, launch->unsent->len};
    if (task.names_size && !launch->mount->ending && helper_send(helper, CHANNEL_LAUNCH, &task))
        helper_await(helper, CHANNEL_LAUNCH);
    g_string_truncate(launch->unsent, 0);
}

// To look a template's expansion up is to read the template, and the helper must never wait for a server.
static void take_step(Launch *launch, StepKind kind, const ProfileStep *step) {
    if (strchr(step->path, '|')) return;
    g_autofree char *text = g_strdup_printf("%d %" PRIu64 " %" PRIu64 " %s", kind, step->offset, step->length,
                                            *step->path ? step->path : ".");
    if (launch->unsent->len + strlen(text) >= HELPER_NAMES_SIZE) flush(launch);
    g_string_append_len(launch->unsent, text, (gssize)strlen(text) + 1);
}

static bool locate_step(Tree *tree, const ProfileStep *step, GArray *spans) {
    size_t plain = strcspn(step->path, "|");
    g_autofree char *path = g_strndup(step->path, plain);
    TreeEntry entry;
    if ((step->kind != STEP_READ && !step->path[plain]) || !tree_resolve(tree, path, false, &entry, NULL))
        return false;
    bool remote = step->path[plain] ? preload_locate(tree, &entry, 0, UINT64_MAX, spans)
                                    : preload_locate(tree, &entry, step->offset, step->length, spans);
    tree_forget(tree, entry.node, 1);
    return remote;
}

static bool await_downloads(const Launch *launch, Batch *batch, GError **error) {
    while (!batch_wait(batch, STOP_CHECK_TIME))
        if (launch->mount->ending) return false;
    return batch_finish(batch, error);
}

static bool has_url(const GArray *sources) {
    for (guint i = 0; i < sources->len; i++)
        if (url_detect(g_array_index(sources, LayerSpec, i).location)) return true;
    return false;
}

static void rehearse(Launch *launch) {
    Mount *mount = launch->mount;
    const ProfileStep *steps = (const ProfileStep *)launch->steps->data;
    guint count = launch->steps->len;
    g_autofree bool *remote = g_new0(bool, count);
    g_autoptr(GArray) spans = source_spans_new();
    g_autoptr(GError) cause = NULL;
    bool uses_network = has_url(mount->options->sources);
    for (guint i = 0; uses_network && i < count && !mount->ending; i++)
        remote[i] = locate_step(mount->tree, &steps[i], spans);
    g_autoptr(Batch) batch = batch_new(mount->store, spans);
    bool started = batch_start(batch, NULL, &cause);

    // A read that came before its download would make a small request of its own.
    for (guint i = 0; i < count; i++)
        if (!remote[i] || !batch_size(batch)) take_step(launch, steps[i].kind, &steps[i]);
    flush(launch);
    bool downloaded = started && batch_size(batch) && await_downloads(launch, batch, &cause);
    if (cause) log_warning("cannot preload %s: %s", mount->options->preload, cause->message);
    for (guint i = 0; downloaded && i < count; i++)
        if (remote[i]) take_step(launch, steps[i].kind, &steps[i]);
    // On a writable mount, a read makes the kernel forget the file's attributes.
    for (guint i = 0; mount->options->loose && i < count; i++)
        if (steps[i].kind == STEP_READ) take_step(launch, STEP_FOUND, &steps[i]);
    flush(launch);
}

static void *run(void *context) {
    Launch *launch = context;
    rehearse(launch);
    g_clear_pointer(&launch->steps, g_array_unref);
    launch->busy = false;
    return NULL;
}

void launch_start(Launch *launch) {
    launch->busy = launch->steps != NULL;
    if (launch->steps) launch->thread = g_thread_new("launch", run, launch);
}

void launch_stop(Launch *launch) {
    g_clear_pointer(&launch->thread, g_thread_join);
}

bool launch_is_busy(const Launch *launch) {
    return launch->busy;
}

void launch_free(Launch *launch) {
    g_clear_pointer(&launch->writer, profile_writer_free);
    g_clear_pointer(&launch->steps, g_array_unref);
    g_string_free(launch->unsent, true);
    g_free(launch);
}
