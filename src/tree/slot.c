#include "tree/internal.h"

#include "base/fold.h"

#include <string.h>

Slot *slot_new(Dir *dir, const char *key) {
    size_t key_size = strlen(key) + 1;
    Slot *slot = g_malloc0(sizeof *slot + key_size);
    memcpy(slot->key, key, key_size);
    slot->dir = dir;
    if (dir) {
        slot->position = dir->next_position++;
        g_hash_table_add(dir->slots, slot->key);
        g_ptr_array_add(dir->ordered, slot);
    }
    return slot;
}

void version_free(Version *version) {
    g_clear_pointer(&version->child, branch_unref);
    if (!version->branch->parent) branch_unref(version->branch); // an anchor belongs to its one version
    g_free(version->name);
    g_free(version);
}

void slot_free(Slot *slot) {
    for (Version *version = slot->top, *below; version; version = below) {
        below = version->below;
        version_free(version);
    }
    g_slist_free(slot->retired);
    g_free(slot->shown.name);
    g_free(slot);
}

static Slot *find_by_key(const Dir *dir, const char *key) {
    char *stored = g_hash_table_lookup(dir->slots, key);
    return stored ? (Slot *)(stored - offsetof(Slot, key)) : NULL;
}

Slot *slot_find(const Tree *tree, const Dir *dir, const char *name) {
    g_autofree char *folded = tree->options.ignore_case ? fold_name(name) : NULL;
    return find_by_key(dir, folded ? folded : name);
}

void slot_mark(Slot *slot, unsigned hints) {
    if (!slot->hints && slot->dir) g_ptr_array_add(slot->dir->marked, slot);
    slot->hints |= (uint8_t)(hints | HINT_LOOK);
}

Branch *slot_long_marker_over(const Slot *slot, const Version *version) {
    const char *name = version_name(slot, version);
    if (!slot->dir || !slot->dir->has_long_markers || !marker_is_long_for(name)) return NULL;
    g_autofree char *marker = marker_for(name);
    for (unsigned i = 0; i < version->branch->order; i++) {
        Branch *above = slot->dir->branches->pdata[i];
        if (above->long_markers && g_hash_table_contains(above->long_markers, marker)) return above;
    }
    return NULL;
}

Version *slot_visible(const Slot *slot, Version *version) {
    return version && version->type != TYPE_MARKER && !slot_long_marker_over(slot, version) ? version : NULL;
}

Version *slot_winner(const Slot *slot) {
    return slot_visible(slot, slot->top);
}

// Within one branch a real file beats its marker, and spellings go by their bytes.
static bool goes_above(const Slot *slot, const Version *a, const Version *b) {
    if (a->branch != b->branch) return a->branch->order < b->branch->order;
    if ((a->type == TYPE_MARKER) != (b->type == TYPE_MARKER)) return b->type == TYPE_MARKER;
    return strcmp(version_name(slot, a), version_name(slot, b)) < 0;
}

void slot_insert(Slot *slot, Version *version) {
    Version **place =
        slot->bottom && goes_above(slot, slot->bottom, version) ? &slot->bottom->below : &slot->top;
    while (*place && goes_above(slot, *place, version)) place = &(*place)->below;
    version->below = *place;
    *place = version;
    if (!version->below) slot->bottom = version;
    slot_mark(slot, HINT_RELISTED);
}

static void remove_version(Slot *slot, Version *version) {
    Version *above = NULL;
    for (Version *next = slot->top; next != version; next = next->below) above = next;
    *(above ? &above->below : &slot->top) = version->below;
    if (slot->bottom == version) slot->bottom = above;
    version_free(version);
    slot_mark(slot, HINT_RELISTED);
}

void slot_drop_versions(Slot *slot, const Branch *branch) {
    for (Version *version = slot->top, *below; version; version = below) {
        below = version->below;
        if (version->branch == branch) remove_version(slot, version);
    }
}

static Version *find_version(const Slot *slot, const Branch *branch, const char *name, bool marker) {
    if (!slot->bottom || slot->bottom->branch->order < branch->order) return NULL;
    for (Version *version = slot->top; version; version = version->below)
        if (version->branch == branch && (version->type == TYPE_MARKER) == marker &&
            !strcmp(version_name(slot, version), name))
            return version;
    return NULL;
}

static Slot *record_version(Tree *tree, Branch *branch, const char *name, bool marker, mode_t type,
                            uint32_t entry) {
    g_autofree char *folded = tree->options.ignore_case ? fold_name(name) : NULL;
    const char *key = folded ? folded : name;
    Slot *slot = find_by_key(branch->dir, key);
    if (!slot && !type) return NULL;
    if (!slot) slot = slot_new(branch->dir, key);
    Version *known = find_version(slot, branch, name, marker);
    if ((known ? known->type : 0) == type) return slot;
    // Someone may be watching the directory, and events follow from comparing with what it held.
    if (slot->node && S_ISDIR(slot->node->mode)) dir_load(tree, slot->node, false);
    if (known) remove_version(slot, known);
    if (!type) return slot;
    Version *version = g_new(Version, 1);
    *version = (Version){.branch = branch,
                         .name = folded && strcmp(key, name) != 0 ? g_strdup(name) : NULL,
                         .entry = entry,
                         .type = type};
    slot_insert(slot, version);
    return slot;
}

static void record_long_marker(Branch *branch, const char *marker, bool present) {
    if (!branch->long_markers)
        branch->long_markers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!(present ? g_hash_table_add(branch->long_markers, g_strdup(marker))
                  : g_hash_table_remove(branch->long_markers, marker)))
        return;
    branch->dir->has_long_markers = true;
    for (guint i = 0; i < branch->dir->ordered->len; i++) {
        Slot *slot = branch->dir->ordered->pdata[i];
        if (slot->bottom && marker_is_long_for(version_name(slot, slot->bottom)))
            slot_mark(slot, HINT_RELISTED);
    }
}

Slot *slot_record(Tree *tree, Branch *branch, const char *name, mode_t type, uint32_t entry) {
    switch (marker_classify(name)) {
    case NAME_PLAIN: return record_version(tree, branch, name, false, type, entry);
    case NAME_MARKER:
        record_version(tree, branch, marker_subject(name), true, type ? TYPE_MARKER : 0, 0);
        break;
    case NAME_LONG_MARKER: record_long_marker(branch, name, type); break;
    case NAME_OPAQUE:
        branch->dir->needs_restack |= branch->opaque != (type != 0);
        branch->opaque = type;
        break;
    case NAME_PRIVATE: break;
    }
    return NULL;
}
