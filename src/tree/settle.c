#include "tree/internal.h"

#include "base/clock.h"

#include <string.h>

// A writer that keeps its file open is announced this often.
#define WRITER_DELAY (50 * MILLISECOND)
// Tools save by deleting, or moving aside, and then creating. That should be one event.
#define SAVE_DELAY (5 * MILLISECOND)

// The bundles' numbers are the same on every mount, and stay with a file that was copied up.
static uint64_t choose_ino(Tree *tree, const Slot *slot, Version *winner) {
    for (Version *version = winner;
         slot->dir->loading && slot_visible(slot, version) && version->type == winner->type;
         version = version->below) {
        uint64_t ino = version->branch->ino_base + version->entry;
        if (version->branch->layer->bundle && version->entry != INDEX_ROOT &&
            !g_hash_table_contains(tree->moved_inos, GSIZE_TO_POINTER(ino)))
            return ino;
    }
    dir_pin(slot->dir);
    return tree->next_ino++;
}

void slot_reserve_ino(Tree *tree, const Slot *slot) {
    for (const Version *version = slot->top; version; version = version->below)
        if (version->branch->layer->bundle && version->branch->ino_base + version->entry == slot->shown.ino)
            g_hash_table_add(tree->moved_inos, GSIZE_TO_POINTER(slot->shown.ino));
}

void slot_accept(Tree *tree, Slot *slot) {
    Version *winner = slot_winner(slot);
    Dir *dir = slot->dir;
    if (dir) {
        if (!winner && slot->shown.layer) dir->sweep_at -= MIN(dir->sweep_at, 3);
        dir->shown_count += (uint32_t)((winner != NULL) - (slot->shown.layer != NULL));
        dir->subdirectories += (uint32_t)((winner && S_ISDIR(winner->type)) - S_ISDIR(slot->shown.type));
    }
    if (winner && g_strcmp0(winner->name, slot->shown.name)) {
        if (slot->shown.layer) notice_spelling(tree, dir->node, slot_name(slot));
        g_free(slot->shown.name);
        slot->shown.name = g_strdup(winner->name);
    }
    slot->shown.layer = winner ? winner->branch->layer : NULL;
    slot->shown.entry = winner ? winner->entry : 0;
    slot->shown.type = winner ? (uint16_t)winner->type : 0;
    if (!winner) slot->shown.ino = 0;
    if (!winner || !slot->shown.layer->bundle) slot->shown.mtime = 0;
    if (winner && !slot->shown.ino) slot->shown.ino = choose_ino(tree, slot, winner);
    slot->hints = 0;
}

static Change compare_on_disk(Tree *tree, Slot *slot, const Version *winner) {
    if (slot->node && slot->node->layer != winner->branch->layer) return CHANGE_IDENTITY; // its copy vanished
    struct stat now;
    if (!branch_stat_version(tree, slot, winner, &now)) return CHANGE_NONE;
    // The file may be cached under another of its names.
    Node *linked = now.st_nlink > 1 && g_hash_table_contains(tree->loose_files, GSIZE_TO_POINTER(now.st_ino))
                       ? node_of_slot(tree, slot)
                       : NULL;
    if (linked) node_release(tree, linked);
    DiskFile *file = slot->node ? slot->node->file : NULL;
    if (file && file->busy) return CHANGE_NONE;
    if (file && (now.st_ino != file->status.st_ino || now.st_dev != file->status.st_dev))
        return CHANGE_IDENTITY;
    // Equal times prove nothing where they move in ticks, except that the change was our own.
    bool moved_on = file ? !io_same_version(&now, &file->status)
                         : slot->hints & HINT_RESCAN && clock_from_timespec(now.st_ctim) >= tree->in_step_at;
    if (file && file->own && !moved_on) return CHANGE_NONE;
    Change change = slot->hints & (HINT_WRITING | HINT_FINISHED) ? CHANGE_CONTENT
                    : slot->hints & HINT_ATTRIBUTES              ? CHANGE_ATTRIBUTES
                    : moved_on                                   ? CHANGE_CONTENT
                                                                 : CHANGE_NONE;
    if (file && change) {
        file->status = now;
        file->own = false;
    }
    return change;
}

static int64_t shown_mtime(const Slot *slot) {
    return slot->shown.mtime
               ? slot->shown.mtime
               : clock_from_timespec(index_mtime(layer_entry(slot->shown.layer, slot->shown.entry)));
}

// Tools that compare size and mtime must see new bytes, even where the bundles were built with a fixed time.
static Change compare_in_bundles(Tree *tree, Slot *slot, const Version *winner) {
    const IndexEntry *old = layer_entry(slot->shown.layer, slot->shown.entry);
    const IndexEntry *new = layer_entry(winner->branch->layer, winner->entry);
    if (old == new) return CHANGE_NONE;
    dir_pin(slot->dir);
    if (tree->unchanged && g_hash_table_lookup(tree->unchanged, old) == new) {
        if (!clock_same(index_mtime(old), index_mtime(new))) slot->shown.mtime = 0;
        return old->mode == new->mode ? CHANGE_NONE : CHANGE_ATTRIBUTES;
    }
    int64_t before = shown_mtime(slot);
    bool keeps_time = new->mtime == old->mtime || new->mtime == before / SECOND;
    int64_t now = clock_read(CLOCK_REALTIME);
    slot->shown.mtime = !keeps_time                      ? 0
                        : now / SECOND > before / SECOND ? now
                                                         : MIN(before, INT64_MAX - SECOND) + SECOND;
    return CHANGE_IDENTITY;
}

static Change compare(Tree *tree, Slot *slot, const Version *winner) {
    if (!winner || winner->type != slot->shown.type)
        return winner || slot->shown.layer ? CHANGE_IDENTITY : CHANGE_NONE;
    const Layer *layer = winner->branch->layer;
    if (layer->bundle && slot->shown.layer->bundle) return compare_in_bundles(tree, slot, winner);
    return layer == slot->shown.layer ? compare_on_disk(tree, slot, winner) : CHANGE_IDENTITY;
}

// A directory keeps its node, and so its watchers, whatever happens to the layers that make it up.
static void settle_directory(Tree *tree, Slot *slot) {
    bool touched = slot->hints & (HINT_ATTRIBUTES | HINT_RESCAN), relisted = slot->hints & HINT_RELISTED;
    if (relisted && slot->dir) dir_pin(slot->dir);
    slot_accept(tree, slot);
    Node *node = slot->node;
    if (!node) return;
    node->holds++;
    if (node->dir) dir_restack(tree, node->dir);
    struct stat before = node->file ? node->file->status : (struct stat){0};
    node_bind(tree, node, slot, -1, ACCESS_PATH);
    const struct stat *now = node->file ? &node->file->status : NULL;
    if (touched || relisted) notice_node(tree, NOTICE_ATTRIBUTES, node);
    if (touched && now && before.st_mode && slot->dir &&
        (now->st_mode != before.st_mode || now->st_uid != before.st_uid || now->st_gid != before.st_gid))
        events_note(tree, slot, CHANGE_ATTRIBUTES, 0);
    node_release(tree, node);
}

static void announce_contents(Tree *tree, Slot *slot) {
    Node *node = node_new(tree, S_IFDIR, slot->shown.ino);
    node_attach(slot, node);
    if (node_bind(tree, node, slot, -1, ACCESS_PATH)) dir_pin(dir_load(tree, node, true));
    node_release(tree, node);
}

// Programs keep a listing for as long as the directory's mtime stays the same.
static void move_directory_time(Tree *tree, Dir *dir, const Layer *cause) {
    if (!node_slot(dir->node) || (cause == dir->node->layer && !cause->bundle)) return;
    TreeEntry unmoved;
    dir->relisted_at.tv_sec = 0;
    node_describe(tree, dir->node, &unmoved);
    dir->relisted_over = unmoved.status.st_mtim;
    dir->relisted_at = clock_to_timespec(clock_read(CLOCK_REALTIME));
    dir_pin(dir);
}

static void replace(Tree *tree, Slot *slot, int64_t delay) {
    const Version *winner = slot_winner(slot);
    if (!winner || !slot->shown.layer)
        move_directory_time(tree, slot->dir, slot->top ? slot->top->branch->layer : slot->shown.layer);
    Node *node = slot->node;
    if (node) {
        node->holds++;
        node_detach(tree, slot, true);
        notice_node(tree, NOTICE_ATTRIBUTES, node);
        node_release(tree, node);
    }
    events_note(tree, slot, CHANGE_IDENTITY, delay);
    notice_slot(tree, slot, NULL);
    slot->shown.ino = 0; // loaders take an equal number for an equal file
    slot_accept(tree, slot);
    if (slot->shown.name) notice_slot(tree, slot, NULL);
    if (tree->followers && S_ISDIR(slot->shown.type)) announce_contents(tree, slot);
}

static int64_t delay_of(const Slot *slot, const Version *winner) {
    if (!winner || winner->branch->layer->bundle) return SAVE_DELAY;
    if (slot->hints & HINT_FINISHED || !S_ISREG(winner->type)) return 0;
    return slot->hints & HINT_WRITING ? WRITER_DELAY : SAVE_DELAY;
}

void slot_settle(Tree *tree, Slot *slot) {
    const Version *winner = slot_winner(slot);
    if (winner && S_ISDIR(winner->type) && S_ISDIR(slot->shown.type)) {
        settle_directory(tree, slot);
        return;
    }
    bool moves = winner && winner->branch->layer != slot->shown.layer;
    Change change = compare(tree, slot, winner);
    int64_t delay = delay_of(slot, winner);
    if (change == CHANGE_IDENTITY) {
        replace(tree, slot, delay);
        return;
    }
    if (change) events_note(tree, slot, change, delay);
    slot_accept(tree, slot);
    Node *node = slot->node;
    if (node && moves) {
        node_bind(tree, node, slot, -1, ACCESS_PATH);
        notice_node(tree, NOTICE_ATTRIBUTES, node);
    } else if (node && change) {
        // Even a change of times may come with new bytes, which a writer's mapping does not announce.
        node->generation++;
        node->barrier = notice_node(tree, NOTICE_CONTENT, node);
    }
}
