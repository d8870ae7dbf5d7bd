#include "tree/internal.h"

#include "base/clock.h"
#include "base/path.h"

// Nothing says when a program has finished writing through the tree.
#define OWN_DELAY (20 * MILLISECOND)

// What has happened to a slot since its last event.
struct Pending {
    GList link;
    Slot *slot;
    char *path;
    mode_t type_before;
    Change change;
    bool own;
    int64_t due;
};

static void note(Tree *tree, Slot *slot, Change change, int64_t delay, bool own) {
    Pending *pending = slot->pending;
    int64_t due = clock_now() + delay;
    if (pending) {
        g_queue_unlink(&tree->pending, &pending->link);
        // A steady writer must not put its event off for ever, but one who recreates a name starts anew.
        if (slot->shown.layer && change != CHANGE_IDENTITY) due = MIN(due, pending->due);
    } else {
        pending = slot->pending = g_new(Pending, 1);
        *pending =
            (Pending){.link.data = pending, .slot = slot, .type_before = slot->shown.type, .own = true};
        slot->dir->node->holds++;
    }
    g_free(pending->path);
    pending->path = dir_path(slot->dir);
    pending->change = MAX(pending->change, change);
    pending->own &= own;
    pending->due = due;
    g_queue_push_tail_link(&tree->pending, &pending->link);
    if (!tree->pending_due || due < tree->pending_due) tree->pending_due = due;
}

void events_note(Tree *tree, Slot *slot, Change change, int64_t delay) {
    if (tree->options.listener) note(tree, slot, change, delay, false);
}

void events_note_own(Tree *tree, Slot *slot, Change change) {
    if (tree->followers && slot && slot->dir) note(tree, slot, change, OWN_DELAY, true);
}

void events_hasten(Tree *tree, const Dir *dir) {
    for (guint i = 0; i < dir->ordered->len; i++) {
        Pending *pending = ((Slot *)dir->ordered->pdata[i])->pending;
        if (pending) tree->pending_due = pending->due = 1;
    }
}

static void emit(Tree *tree, const Pending *pending, EventKind kind, mode_t type) {
    Slot *slot = pending->slot;
    Event *event = g_new(Event, 1);
    *event = (Event){kind,
                     type,
                     path_join(pending->path, slot_name(slot)),
                     pending->own,
                     slot->dir->node,
                     g_strdup(slot_name(slot)),
                     g_ptr_array_new()};
    event->parent->holds++;
    for (const GSList *link = kind == EVENT_CREATE ? NULL : slot->retired; link; link = link->next) {
        Node *former = link->data;
        if (former->mode != type) continue;
        former->holds++;
        g_ptr_array_add(event->former, former);
    }
    while (kind == EVENT_DELETE && slot->retired) node_end_retirement(tree, slot->retired->data);
    tree->options.listener->event(tree->options.listener->context, event);
}

static void report(Tree *tree, const Pending *pending) {
    mode_t before = pending->type_before, now = pending->slot->shown.type;
    if (before && before == now && (S_ISREG(now) || pending->change == CHANGE_ATTRIBUTES)) {
        emit(tree, pending, pending->change == CHANGE_ATTRIBUTES ? EVENT_ATTRIBUTES : EVENT_MODIFY, now);
        return;
    }
    if (before) emit(tree, pending, EVENT_DELETE, before);
    if (now) emit(tree, pending, EVENT_CREATE, now);
}

void events_flush(Tree *tree, int64_t now) {
    if (!tree->pending_due || now < tree->pending_due) return;
    tree->pending_due = 0;
    for (GList *link = tree->pending.head, *next; link; link = next) {
        Pending *pending = link->data;
        next = link->next;
        if (pending->due > now) {
            if (!tree->pending_due || pending->due < tree->pending_due) tree->pending_due = pending->due;
            continue;
        }
        if (!tree->closing) report(tree, pending);
        g_queue_unlink(&tree->pending, link);
        pending->slot->pending = NULL;
        node_release(tree, pending->slot->dir->node);
        g_free(pending->path);
        g_free(pending);
    }
}

void tree_event_free(Tree *tree, Event *event) {
    TREE_LOCKED(tree);
    for (guint i = 0; i < event->former->len; i++) node_release(tree, event->former->pdata[i]);
    node_release(tree, event->parent);
    g_ptr_array_unref(event->former);
    g_free(event->name);
    g_free(event->path);
    g_free(event);
}

void tree_follow(Tree *tree, bool follow) {
    TREE_LOCKED(tree);
    if (follow && !tree->followers) dir_load_all(tree, tree->root, false);
    tree->followers += follow ? 1 : -1U;
}
