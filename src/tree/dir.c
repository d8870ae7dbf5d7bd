#include "tree/internal.h"

#include "base/path.h"

#define FIRST_POSITION 3 // after "." and ".."
#define FEW_SLOTS 64

void dir_pin(Dir *dir) {
    if (dir->pinned) return;
    dir->pinned = true;
    dir->node->holds++;
}

// The branch through which a version takes part in its directory, made anew unless it is still good.
static Branch *wanted_branch(Tree *tree, Dir *dir, const Slot *slot, Version *version) {
    if (version->child && (version->child->dir != dir || !branch_is_current(tree, version->child)))
        g_clear_pointer(&version->child, branch_unref);
    if (!version->child) version->child = branch_new(slot, version, NULL);
    version->child->wanted = true;
    return version->child;
}

static void drop_unwanted(Tree *tree, Dir *dir, GPtrArray *branches) {
    g_autoptr(GPtrArray) dropped = g_ptr_array_new();
    for (guint i = 0; i < branches->len; i++)
        if (!((Branch *)branches->pdata[i])->wanted) g_ptr_array_add(dropped, branches->pdata[i]);
    for (guint i = 0; dropped->len && i < dir->ordered->len; i++) {
        Slot *slot = dir->ordered->pdata[i];
        for (const Version *version = slot->top; version;) {
            if (version->branch->wanted) {
                version = version->below;
                continue;
            }
            if (slot->node && S_ISDIR(slot->node->mode))
                dir_load(tree, slot->node, false); // as in slot_record
            slot_drop_versions(slot, version->branch);
            version = slot->top;
        }
        if (dir->has_long_markers) slot_mark(slot, 0);
    }
    for (guint i = 0; i < dropped->len; i++) branch_drop(tree, dropped->pdata[i]);
}

// Makes `dir->branches` those that the slot's directories give, down to the first that hides the rest.
static void restack(Tree *tree, Dir *dir) {
    const Slot *slot = node_slot(dir->node);
    g_autoptr(GPtrArray) old = dir->branches;
    GPtrArray *branches = g_ptr_array_new();
    for (guint i = 0; i < old->len; i++) ((Branch *)old->pdata[i])->wanted = false;
    for (Version *version = slot ? slot->top : NULL; slot_visible(slot, version) && S_ISDIR(version->type);
         version = version->below)
        g_ptr_array_add(branches, wanted_branch(tree, dir, slot, version));
    drop_unwanted(tree, dir, old);
    for (guint i = 0; i < branches->len; i++) ((Branch *)branches->pdata[i])->order = i;
    dir->branches = branches;

    dir->failure = 0;
    guint count = 0;
    for (bool hidden = false; count < branches->len && !hidden; count++) {
        Branch *branch = branches->pdata[count];
        if (!branch->dir) {
            g_rc_box_acquire(branch)->dir = dir;
            branch_list(tree, branch, dir->loading ? 0 : HINT_FINISHED);
        }
        if (branch_is_on_disk(branch)) dir_pin(dir);
        if (branch->failure) dir->failure = branch->failure;
        hidden = branch->opaque;
    }
    g_autoptr(GPtrArray) under_opaque = g_ptr_array_new();
    for (guint i = count; i < branches->len; i++) {
        Branch *branch = branches->pdata[i];
        branch->wanted = false;
        if (branch->dir) g_ptr_array_add(under_opaque, branch);
    }
    drop_unwanted(tree, dir, under_opaque);
    g_ptr_array_set_size(branches, (int)count);
    dir->needs_restack = false;
}

static bool is_unused(const Slot *slot) {
    return !slot->top && !slot->shown.layer && !slot->retired && !slot->pending && !slot->hints;
}

// Positions stay as they are, so that a listing in progress goes on where it was.
static void sweep(Dir *dir) {
    guint kept = 0;
    for (guint i = 0; i < dir->ordered->len; i++) {
        Slot *slot = dir->ordered->pdata[i];
        if (is_unused(slot)) {
            g_hash_table_remove(dir->slots, slot->key);
            slot_free(slot);
        } else {
            dir->ordered->pdata[kept++] = slot;
        }
    }
    g_ptr_array_set_size(dir->ordered, (int)kept);
    dir->sweep_at = 2 * kept + FEW_SLOTS;
}

void dir_settle(Tree *tree, Dir *dir) {
    Node *node = dir->node;
    node->holds++;
    if (dir->needs_restack) restack(tree, dir);
    bool relisted = false;
    for (guint i = 0; i < dir->marked->len; i++) {
        Slot *slot = dir->marked->pdata[i];
        relisted |= slot->hints & HINT_RELISTED;
        if (dir->loading)
            slot_accept(tree, slot);
        else if (slot->hints)
            slot_settle(tree, slot);
    }
    if (dir->marked->len > FEW_SLOTS) { // an array never shrinks
        g_ptr_array_unref(dir->marked);
        dir->marked = g_ptr_array_new();
    }
    g_ptr_array_set_size(dir->marked, 0);
    if (relisted && !dir->loading) node->barrier = notice_node(tree, NOTICE_CONTENT, node);
    node_release(tree, node);
}

void dir_restack(Tree *tree, Dir *dir) {
    dir->needs_restack = true;
    dir_settle(tree, dir);
}

Dir *dir_load(Tree *tree, Node *node, bool announce) {
    if (node->dir) return node->dir;
    Dir *dir = node->dir = g_new0(Dir, 1);
    *dir = (Dir){.node = node,
                 .branches = g_ptr_array_new(),
                 .slots = g_hash_table_new(g_str_hash, g_str_equal),
                 .ordered = g_ptr_array_new(),
                 .marked = g_ptr_array_new(),
                 .next_position = FIRST_POSITION,
                 .loading = !announce};
    dir_restack(tree, dir);
    dir->loading = false;
    return dir;
}

static void relist_unwatched(Tree *tree, Dir *dir) {
    for (guint i = 0; i < dir->branches->len; i++) {
        Branch *branch = dir->branches->pdata[i];
        if (!branch->unwatched) continue;
        g_auto(FdLease) lease = branch_lease(tree, branch);
        struct stat now;
        if (branch->listing_is_racy || fstat(lease.fd, &now) || !io_same_version(&now, &branch->listed))
            branch_list(tree, branch, 0);
    }
    dir_settle(tree, dir);
}

Dir *dir_get(Tree *tree, Node *node, GError **error) {
    if (!S_ISDIR(node->mode)) return fail_null(error, ENOTDIR, "%s", g_strerror(ENOTDIR));
    Dir *dir = dir_load(tree, node, false);
    if (dir->unwatched) relist_unwatched(tree, dir);
    if (dir->failure) dir_restack(tree, dir);
    if (dir->failure) return fail_null(error, dir->failure, "cannot list: %s", g_strerror(dir->failure));
    return dir;
}

void dir_tidy(Dir *dir) {
    if (dir->ordered->len >= dir->sweep_at) sweep(dir);
}

void dir_load_all(Tree *tree, Node *node, bool only_known) {
    Dir *dir = dir_load(tree, node, false);
    dir_pin(dir);
    for (guint i = 0; i < dir->ordered->len; i++) {
        Slot *slot = dir->ordered->pdata[i];
        Node *child =
            S_ISDIR(slot->shown.type) && (slot->node || !only_known) ? node_of_slot(tree, slot) : NULL;
        if (!child) continue;
        dir_load_all(tree, child, only_known);
        node_release(tree, child);
    }
}

char *dir_path(const Dir *dir) {
    const Slot *slot = node_slot(dir->node);
    if (!slot || !slot->dir) return g_strdup(dir->last_path ? dir->last_path : "");
    g_autofree char *parent = dir_path(slot->dir);
    return path_join(parent, slot_name(slot));
}

void dir_kill(Tree *tree, Dir *dir) {
    dir_pin(dir);
    dir_restack(tree, dir);
    events_hasten(tree, dir);
    dir->pinned = false;
    node_release(tree, dir->node);
}

void dir_free(Tree *tree, Dir *dir) {
    for (guint i = 0; i < dir->ordered->len; i++) slot_free(dir->ordered->pdata[i]);
    for (guint i = 0; i < dir->branches->len; i++) branch_drop(tree, dir->branches->pdata[i]);
    g_ptr_array_unref(dir->branches);
    g_hash_table_unref(dir->slots);
    g_ptr_array_unref(dir->ordered);
    g_ptr_array_unref(dir->marked);
    g_free(dir->last_path);
    g_free(dir);
}
