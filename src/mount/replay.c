#include "mount/replay.h"

#include "base/clock.h"
#include "mount/control.h"
#include "mount/helper.h"
#include "mount/notifier.h"
#include "mount/request.h"

#include <string.h>
#include <unistd.h>

// Under HELPER_DIRECTORY.
#define HIDDEN_NAME "node"

typedef struct {
    Event *event;
    uint64_t after; // the last notice before it
} Queued;

// What the helper is doing.
typedef struct {
    TaskKind kind;
    mode_t type;
    Node *parent;
    const char *name;
    Node *dead;   // what a deleted name led to, if that is still known
    Node *hidden; // what HIDDEN_NAME leads to
    bool dead_was_seen;
} Step;

struct Replay {
    Mount *mount;
    TreeEntry directory; // HELPER_DIRECTORY
    bool needs_permission;
    GThread *thread;
    GMutex lock; // guards the rest
    GCond changed;
    GQueue queue;
    bool stopping;
    Step step; // `name` is NULL between steps
};

static void set_step(Replay *replay, Step step) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&replay->lock);
    replay->step = step;
}

static void perform(Replay *replay, const char *directory, Step step) {
    Mount *mount = replay->mount;
    set_step(replay, step);
    if (step.kind == TASK_DELETE) // a miss may have been cached since the name went
        notifier_wait_in(mount->notifier,
                         notifier_send(mount->notifier, &(Notice){NOTICE_NAME, step.parent, step.name, NULL}),
                         step.parent);
    Task task = {step.kind, step.type, !mount->options->loose, directory, step.name, strlen(step.name) + 1};
    if (helper_send(mount->helper, CHANNEL_REPLAY, &task)) helper_await(mount->helper, CHANNEL_REPLAY);
    set_step(replay, (Step){0});
}

static void replay_event(Replay *replay, const Event *event) {
    static const TaskKind tasks[] = {[EVENT_CREATE] = TASK_CREATE,
                                     [EVENT_DELETE] = TASK_DELETE,
                                     [EVENT_MODIFY] = TASK_MODIFY,
                                     [EVENT_ATTRIBUTES] = TASK_TOUCH};
    Tree *tree = replay->mount->tree;
    if (!tree_is_looked_up(tree, event->parent)) return; // so nobody can be watching it
    g_autofree char *path = tree_path(tree, event->parent);
    const char *directory = path ? path : HELPER_DIRECTORY "/" HIDDEN_NAME;
    bool deletes = event->kind == EVENT_DELETE;
    Step step = {tasks[event->kind],
                 event->type,
                 event->parent,
                 event->name,
                 .dead = deletes && event->former->len ? event->former->pdata[0] : NULL,
                 .hidden = path ? NULL : event->parent};
    perform(replay, directory, step);
    if (event->kind == EVENT_CREATE && S_ISREG(event->type)) {
        step.kind = TASK_MODIFY;
        perform(replay, directory, step);
    }
    // Whoever watches the file itself is watching a node that has since been replaced.
    for (guint i = deletes; i < event->former->len; i++) {
        Node *former = event->former->pdata[i];
        if (tree_is_looked_up(tree, former))
            perform(replay, HELPER_DIRECTORY,
                    (Step){step.kind, step.type, replay->directory.node, HIDDEN_NAME, former, former, false});
    }
}

static Queued *next_event(Replay *replay) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&replay->lock);
    while (!replay->stopping && !replay->queue.length) g_cond_wait(&replay->changed, &replay->lock);
    return replay->stopping ? NULL : g_queue_pop_head(&replay->queue);
}

static void *run(void *context) {
    Replay *replay = context;
    Mount *mount = replay->mount;
    for (Queued *queued; (queued = next_event(replay)); g_free(queued)) {
        notifier_wait_in(mount->notifier, queued->after, queued->event->parent);
        mount->counters.events++;
        control_announce(mount->control, queued->event);
        if (!queued->event->own) replay_event(replay, queued->event);
        tree_event_free(mount->tree, queued->event);
    }
    return NULL;
}

Replay *replay_new(Mount *mount) {
    Replay *replay = g_new0(Replay, 1);
    replay->mount = mount;
    replay->needs_permission = geteuid() != 0;
    helper_bear_with(mount->helper, &mount->ending); // its loss would end the events for good
    tree_phantom(mount->tree, S_IFDIR | 0700, &replay->directory);
    return replay;
}

void replay_submit(Replay *replay, Event *event) {
    Queued queued = {event, notifier_last(replay->mount->notifier)};
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&replay->lock);
    g_queue_push_tail(&replay->queue, g_memdup2(&queued, sizeof queued));
    if (!replay->thread && !replay->stopping) replay->thread = g_thread_new("replay", run, replay);
    g_cond_signal(&replay->changed);
}

void replay_stop(Replay *replay) {
    g_mutex_lock(&replay->lock);
    replay->stopping = true;
    g_cond_signal(&replay->changed);
    g_mutex_unlock(&replay->lock);
    if (replay->thread) g_thread_join(replay->thread);
}

void replay_free(Replay *replay) {
    for (Queued *queued; (queued = g_queue_pop_head(&replay->queue)); g_free(queued))
        tree_event_free(replay->mount->tree, queued->event);
    g_free(replay);
}

bool replay_is_from_helper(const Replay *replay, fuse_req_t fuse) {
    return helper_made(replay->mount->helper, CHANNEL_REPLAY, fuse);
}

static bool concerns(const Step *step, const Node *parent, const char *name) {
    return step->name && step->parent == parent && !strcmp(step->name, name);
}

// The helper waits for its request, and the replay thread for the helper, so the step's nodes stay alive.
static Step step_for(Replay *replay, const Node *parent, const char *name, bool *concerned) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&replay->lock);
    *concerned = concerns(&replay->step, parent, name);
    replay->step.dead_was_seen |= *concerned && replay->step.kind == TASK_DELETE;
    return replay->step;
}

bool replay_answer_lookup(Replay *replay, fuse_req_t fuse, Node *parent, const char *name) {
    if (!replay_is_from_helper(replay, fuse)) return false;
    Tree *tree = replay->mount->tree;
    bool concerned;
    Step step = step_for(replay, parent, name, &concerned);
    TreeEntry entry = {0};
    if (parent == tree_root(tree) && !strcmp(name, HELPER_DIRECTORY))
        tree_lookup_again(tree, replay->directory.node, &entry);
    else if (parent == replay->directory.node && step.hidden)
        tree_lookup_again(tree, step.hidden, &entry);
    else if (concerned && step.kind == TASK_DELETE && step.dead)
        tree_lookup_again(tree, step.dead, &entry);
    else if (concerned && step.kind == TASK_DELETE)
        tree_phantom(tree, step.type | 0700, &entry);
    else if (!concerned || step.kind != TASK_CREATE)
        return false;
    entry.cacheable = false;
    replay_adjust_attributes(replay, fuse, &entry);
    request_reply_entry(fuse, &entry, NULL);
    return true;
}

bool replay_answer_create(Replay *replay, fuse_req_t fuse, Node *parent, const char *name, mode_t type) {
    if (!replay_is_from_helper(replay, fuse)) return false;
    Tree *tree = replay->mount->tree;
    TreeEntry entry = {0};
    if (tree_lookup(tree, parent, name, PACE_QUICK, &entry, NULL) && entry.node &&
        (entry.status.st_mode & S_IFMT) == type) {
        request_reply_entry(fuse, &entry, NULL);
        return true;
    }
    // It has gone again, but watchers must hear of it before they hear that.
    if (entry.node) tree_forget(tree, entry.node, 1);
    tree_phantom(tree, type | 0700, &entry);
    entry.cacheable = false;
    request_reply_entry(fuse, &entry, NULL);
    return true;
}

bool replay_answer_delete(Replay *replay, fuse_req_t fuse) {
    if (!replay_is_from_helper(replay, fuse)) return false;
    // Otherwise the kernel found a new file under the name, and would take that one for dead.
    g_mutex_lock(&replay->lock);
    bool allowed = replay->step.dead_was_seen;
    g_mutex_unlock(&replay->lock);
    fuse_reply_err(fuse, allowed ? 0 : EBUSY);
    return true;
}

void replay_adjust_attributes(const Replay *replay, fuse_req_t fuse, TreeEntry *entry) {
    // An ordinary user's helper must be let into read-only files and directories.
    mode_t needed = !replay->needs_permission ? 0 : S_ISDIR(entry->status.st_mode) ? S_IRWXU : S_IWUSR;
    bool fits = entry->status.st_nlink && (entry->status.st_mode & needed) == needed;
    if (!entry->node || fits || !replay_is_from_helper(replay, fuse)) return;
    entry->status.st_mode |= needed;
    // The kernel tells watchers that a file is gone when it loses its last link, so it must still have one.
    entry->status.st_nlink = MAX(entry->status.st_nlink, 1);
    entry->cacheable = false;
}

bool replay_needs_name(Replay *replay, const Node *parent, const char *name) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&replay->lock);
    return concerns(&replay->step, parent, name);
}
