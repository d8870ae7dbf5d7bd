#include "bundle/index_builder.h"

#include "base/hash.h"
#include "base/limits.h"
#include "base/path.h"

#include <string.h>

#define SLAB_SIZE (64 * KIB)

// So few children are searched faster than a table of them is made.
#define MOST_WITHOUT_TABLE 8

typedef struct Item Item;
struct Item {
    Item *parent, *newest_child, *older_sibling;
    // The children's names, once they have had to be searched. Members mostly follow their siblings, so a
    // table for each directory stays in the processor's cache where one for all would not.
    GHashTable *table;
    uint32_t inode; // hard links share one
    bool unsorted;  // its children did not come in the order of their names
    char name[];
};

typedef struct {
    IndexEntry entry;
    const char *target;
    Digest digest;
} Inode;

struct IndexBuilder {
    Item *root;
    size_t count;                // of items
    GPtrArray *slabs, *families; // the items' memory, and their tables of children
    size_t slab_used;
    GArray *inodes, *extents;
    GStringChunk *targets;
    uint64_t text_size;
    struct timespec implied_mtime;
    bool with_digests;
    GString *last_directory;
    Item *last_parent;
};

static guint hash_name(const void *name) {
    return (guint)hash_bytes(name, strlen(name));
}

static Item *item_named(char *name) {
    return name ? (Item *)(name - offsetof(Item, name)) : NULL;
}

static Item *new_item(IndexBuilder *builder, Item *parent, const char *name, uint32_t inode) {
    size_t name_size = strlen(name) + 1;
    size_t size = (sizeof(Item) + name_size + _Alignof(Item) - 1) / _Alignof(Item) * _Alignof(Item);
    if (!builder->slabs->len || builder->slab_used + size > SLAB_SIZE) {
        g_ptr_array_add(builder->slabs, g_malloc(MAX(size, SLAB_SIZE)));
        builder->slab_used = 0;
    }
    Item *item = (Item *)((char *)builder->slabs->pdata[builder->slabs->len - 1] + builder->slab_used);
    *item = (Item){parent, .inode = inode};
    memcpy(item->name, name, name_size);
    builder->slab_used += size;
    builder->text_size += name_size;
    builder->count++;
    return item;
}

static Inode *inode_of(const IndexBuilder *builder, const Item *item) {
    return &g_array_index(builder->inodes, Inode, item->inode);
}

static const char *keep_target(IndexBuilder *builder, const char *text) {
    builder->text_size += strlen(text) + 1;
    return g_string_chunk_insert(builder->targets, text);
}

static uint32_t add_inode(IndexBuilder *builder, const Member *member) {
    // Whoever mounts a bundle owns its files, so a set-id bit would hand out that user's rights.
    IndexEntry entry = {.size = member->size,
                        .at = member->at,
                        .mtime = member->mtime.tv_sec,
                        .mtime_nanoseconds = (uint32_t)member->mtime.tv_nsec,
                        .mode = (uint16_t)(member->mode & ~(mode_t)(S_ISUID | S_ISGID))};
    Inode inode = {entry, S_ISLNK(member->mode) ? keep_target(builder, member->target) : NULL,
                   member->digest};
    if (member->extents) {
        inode.entry.sparse = true;
        inode.entry.at = builder->extents->len;
        inode.entry.count = member->extents->len;
        g_array_append_vals(builder->extents, member->extents->data, member->extents->len);
    }
    g_array_append_val(builder->inodes, inode);
    return builder->inodes->len - 1;
}

static uint32_t add_implied_directory(IndexBuilder *builder) {
    return add_inode(builder, &(Member){.mode = S_IFDIR | 0755, .mtime = builder->implied_mtime});
}

IndexBuilder *index_builder_new(struct timespec implied_mtime, bool with_digests) {
    IndexBuilder *builder = g_new0(IndexBuilder, 1);
    builder->slabs = g_ptr_array_new_with_free_func(g_free);
    builder->families = g_ptr_array_new_with_free_func((GDestroyNotify)g_hash_table_unref);
    builder->inodes = g_array_new(false, false, sizeof(Inode));
    builder->extents = g_array_new(false, false, sizeof(Extent));
    builder->targets = g_string_chunk_new(64 * KIB);
    builder->implied_mtime = implied_mtime;
    builder->with_digests = with_digests;
    builder->last_directory = g_string_new("");
    builder->root = new_item(builder, NULL, "", add_implied_directory(builder));
    return builder;
}

void index_builder_free(IndexBuilder *builder) {
    g_ptr_array_unref(builder->families);
    g_ptr_array_unref(builder->slabs);
    g_array_unref(builder->inodes);
    g_array_unref(builder->extents);
    g_string_chunk_free(builder->targets);
    g_string_free(builder->last_directory, true);
    g_free(builder);
}

static Item *find_child(IndexBuilder *builder, Item *parent, const char *name) {
    Item *child = parent->newest_child;
    if (!child || (!parent->unsorted && strcmp(name, child->name) > 0)) return NULL;
    if (parent->table) return item_named(g_hash_table_lookup(parent->table, name));
    for (int i = 0; i < MOST_WITHOUT_TABLE; i++, child = child->older_sibling)
        if (!child || !strcmp(name, child->name)) return child;
    g_ptr_array_add(builder->families, parent->table = g_hash_table_new(hash_name, g_str_equal));
    for (child = parent->newest_child; child; child = child->older_sibling)
        g_hash_table_add(parent->table, child->name);
    return find_child(builder, parent, name);
}

static Item *add_child(IndexBuilder *builder, Item *parent, const char *name, uint32_t inode) {
    Item *item = new_item(builder, parent, name, inode);
    item->older_sibling = parent->newest_child;
    parent->newest_child = item;
    parent->unsorted =
        parent->unsorted || (item->older_sibling && strcmp(name, item->older_sibling->name) < 0);
    if (parent->table) g_hash_table_add(parent->table, item->name);
    return item;
}

// Like tar, follows a symbolic link only if it cannot lead out of the tree.
static Item *enter(IndexBuilder *builder, Item *directory, const char *path, int *hops, GError **error) {
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    for (char **name = names; directory && *name; name++) {
        Item *child = find_child(builder, directory, *name);
        if (!child) child = add_child(builder, directory, *name, add_implied_directory(builder));
        const Inode *inode = inode_of(builder, child);
        g_autofree char *target =
            inode->target && *inode->target != '/' ? path_clean(inode->target, NULL) : NULL;
        if (S_ISDIR(inode->entry.mode))
            directory = child;
        else if (target && ++*hops <= LIMIT_LINK_HOPS)
            directory = enter(builder, directory, target, hops, error);
        else
            return fail_null(error, ENOTDIR, "an earlier member made '%s' something other than a directory",
                             *name);
    }
    int depth = 0;
    for (const Item *item = directory; item; item = item->parent) depth++;
    return depth <= LIMIT_DEPTH
               ? directory
               : fail_null(error, ENAMETOOLONG, "the path is deeper than the limit of %d", LIMIT_DEPTH);
}

static Item *parent_of(IndexBuilder *builder, const char *path, const char **name, GError **error) {
    *name = path_name(path);
    size_t length = (size_t)(*name - path) - (*name != path);
    GString *last = builder->last_directory;
    if (!builder->last_parent || last->len != length || memcmp(last->str, path, length) != 0) {
        g_string_append_len(g_string_truncate(last, 0), path, (gssize)length);
        builder->last_parent = enter(builder, builder->root, last->str, &(int){0}, error);
    }
    return builder->last_parent;
}

static bool inode_for(IndexBuilder *builder, const Member *member, uint32_t *inode, GError **error) {
    if (!member->link) {
        *inode = add_inode(builder, member);
        return true;
    }
    const char *name;
    Item *parent = parent_of(builder, member->link, &name, NULL);
    const Item *first = parent ? find_child(builder, parent, name) : NULL;
    if (!first || S_ISDIR(inode_of(builder, first)->entry.mode))
        return fail(error, ENOENT, "it is a hard link to '%s', which is not an earlier file", member->link);
    if (member->link_has_data) {
        uint32_t filled = add_inode(builder, member);
        *inode_of(builder, first) = g_array_index(builder->inodes, Inode, filled);
    }
    *inode = first->inode;
    return true;
}

static bool check_size(const IndexBuilder *builder, GError **error) {
    uint64_t size = builder->text_size + (uint64_t)builder->extents->len * sizeof(Extent) +
                    (uint64_t)builder->inodes->len * (sizeof(IndexEntry) + sizeof(Digest));
    size_t beside_root = MAX(builder->inodes->len, builder->count) - 1;
    if (beside_root > LIMIT_MEMBERS)
        return fail(error, E2BIG, "there are more members than the limit of %d", LIMIT_MEMBERS);
    return size <= LIMIT_INDEX || fail(error, E2BIG, "the index is larger than the limit of 3 GiB");
}

static bool check_member(const Member *member, GError **error) {
    if (!index_holds_type(member->mode)) return fail(error, EIO, "damaged: its type is unknown");
    if (S_ISLNK(member->mode) && !member->link && (!*member->target || strlen(member->target) > LIMIT_PATH))
        return fail(error, ENAMETOOLONG, "a link's target must have 1 to %d bytes", LIMIT_PATH);
    return true;
}

bool index_builder_add(IndexBuilder *builder, const Member *member, GError **error) {
    uint32_t inode;
    const char *name;
    if (!check_member(member, error) || !inode_for(builder, member, &inode, error)) return false;
    Item *parent = parent_of(builder, member->path, &name, error);
    if (!parent) return false;
    Item *earlier = *name ? find_child(builder, parent, name) : parent;
    if (!earlier) return add_child(builder, parent, name, inode) && check_size(builder, error);
    if ((earlier->newest_child || !*name) && (member->link || !S_ISDIR(member->mode)))
        return fail(error, EISDIR, "it would replace a directory that is not empty");
    earlier->inode = inode;
    builder->last_parent = NULL;
    return check_size(builder, error);
}

bool index_builder_add_entry(IndexBuilder *builder, const Index *from, uint32_t entry, const char *path,
                             uint64_t shift, GError **error) {
    const IndexEntry *old = &from->entries[entry];
    g_autoptr(GArray) extents =
        S_ISREG(old->mode) && old->sparse ? g_array_new(false, false, sizeof(Extent)) : NULL;
    for (uint32_t i = 0; extents && i < old->count; i++) {
        Extent extent = from->extents[old->at + i];
        extent.at += shift;
        g_array_append_val(extents, extent);
    }
    Member member = {.path = path,
                     .mode = old->mode,
                     .mtime = index_mtime(old),
                     .size = old->size,
                     .at = old->at + (S_ISREG(old->mode) ? shift : 0),
                     .extents = extents,
                     .target = S_ISLNK(old->mode) ? from->strings + old->at : NULL,
                     .digest = from->digests ? from->digests[entry] : (Digest){0}};
    return index_builder_add(builder, &member, error);
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(const Item *const *)a)->name, (*(const Item *const *)b)->name);
}

static uint32_t append_string(char *strings, uint32_t *used, const char *text) {
    uint32_t start = *used;
    *used = (uint32_t)(stpcpy(strings + start, text) + 1 - strings);
    return start;
}

// Appends a directory's children to `order`, which is the queue of a breadth-first walk.
static void enqueue_children(const IndexBuilder *builder, const Item *directory, IndexEntry *entry,
                             const Item **order, size_t *queued) {
    entry->at = *queued;
    entry->size = 0;
    for (const Item *child = directory->newest_child; child; child = child->older_sibling) entry->size++;
    size_t place = *queued += entry->size;
    for (const Item *child = directory->newest_child; child; child = child->older_sibling) {
        order[--place] = child;
        entry->count += S_ISDIR(inode_of(builder, child)->entry.mode);
    }
    if (directory->unsorted) qsort(order + entry->at, entry->size, sizeof(Item *), compare_names);
}

GBytes *index_builder_finish(IndexBuilder *builder, IndexHeader facts, GBytes *frames) {
    size_t count = builder->count, size = sizeof facts;
    const size_t sizes[SECTION_COUNT] = {
        count * sizeof(IndexEntry), builder->text_size, builder->extents->len * sizeof(Extent),
        frames ? g_bytes_get_size(frames) : 0, builder->with_digests ? count * sizeof(Digest) : 0};
    for (int i = 0; i < SECTION_COUNT; size += (sizes[i++] + 7) / 8 * 8) {
        facts.sections[i].offset = size;
        facts.sections[i].size = sizes[i];
    }
    memcpy(facts.magic, INDEX_MAGIC, sizeof facts.magic);
    facts.version = INDEX_VERSION;
    char *bytes = memcpy(g_malloc0(size), &facts, sizeof facts);
    IndexEntry *entries = (IndexEntry *)(bytes + facts.sections[SECTION_ENTRIES].offset);
    Digest *digests = (Digest *)(bytes + facts.sections[SECTION_DIGESTS].offset);
    char *strings = bytes + facts.sections[SECTION_STRINGS].offset;
    if (sizes[SECTION_EXTENTS])
        memcpy(bytes + facts.sections[SECTION_EXTENTS].offset, builder->extents->data,
               sizes[SECTION_EXTENTS]);
    if (sizes[SECTION_FRAMES])
        memcpy(bytes + facts.sections[SECTION_FRAMES].offset, g_bytes_get_data(frames, NULL),
               sizes[SECTION_FRAMES]);

    g_autofree const Item **order = g_new(const Item *, count);
    order[0] = builder->root;
    uint32_t used = 0;
    for (size_t i = 0, queued = 1; i < queued; i++) {
        Inode *inode = inode_of(builder, order[i]);
        if (inode->target) { // once, however many hard links share it
            inode->entry.at = append_string(strings, &used, inode->target);
            inode->entry.size = strlen(g_steal_pointer(&inode->target));
        }
        entries[i] = inode->entry;
        entries[i].name = append_string(strings, &used, order[i]->name);
        if (builder->with_digests) digests[i] = inode->digest;
        if (S_ISDIR(inode->entry.mode)) enqueue_children(builder, order[i], &entries[i], order, &queued);
    }
    return g_bytes_new_take(bytes, size);
}
