#include "build/memo.h"

#include "base/clock.h"
#include "base/draft.h"
#include "base/log.h"
#include "base/version.h"
#include "base/whole.h"
#include "bundle/parcel.h"
#include "store/disk_cache.h"

#define MEMO_MAGIC "BFSMEMO1"
#define PURPOSE "memo"
#define MEMO_TYPE "a(ttv)"

typedef struct {
    char magic[8];
    uint64_t checksum;
} Header;

typedef struct {
    MemoKey key;
    GVariant *value;
    bool wanted;
} Entry;

struct Memo {
    char *path;
    const Key *key;
    GMutex lock; // guards the rest
    GHashTable *entries;
    GPtrArray *owned; // every Entry, since a replaced one may still be in use
};

static guint entry_hash(const void *entry) {
    return (guint)((const Entry *)entry)->key.low64;
}

static gboolean entry_equal(const void *a, const void *b) {
    return XXH128_isEqual(((const Entry *)a)->key, ((const Entry *)b)->key);
}

static void entry_free(void *entry) {
    g_variant_unref(((Entry *)entry)->value);
    g_free(entry);
}

Memo *memo_new(const char *path, const Key *key) {
    Memo *memo = g_new(Memo, 1);
    *memo = (Memo){g_strdup(path), key, .entries = g_hash_table_new(entry_hash, entry_equal),
                   .owned = g_ptr_array_new_with_free_func(entry_free)};
    return memo;
}

void memo_free(Memo *memo) {
    g_free(memo->path);
    g_hash_table_unref(memo->entries);
    g_ptr_array_unref(memo->owned);
    g_free(memo);
}

static void add(Memo *memo, Entry entry) {
    Entry *kept = g_memdup2(&entry, sizeof entry);
    g_hash_table_add(memo->entries, kept);
    g_ptr_array_add(memo->owned, kept);
}

void memo_load(Memo *memo) {
    g_autoptr(GString) stored = memo->path ? whole_file(AT_FDCWD, memo->path, LIMIT_INDEX, NULL) : NULL;
    if (!stored || stored->len < sizeof(Header)) return;
    const Header *header = (const Header *)stored->str;
    size_t size = stored->len - sizeof *header;
    if (memcmp(header->magic, MEMO_MAGIC, sizeof header->magic) != 0 ||
        hash_bytes(header + 1, size) != header->checksum)
        return;
    g_autoptr(GVariant) all = parcel_open(header + 1, size, MEMO_TYPE, memo->key, PURPOSE, NULL);
    if (!all) return;
    GVariantIter next;
    g_variant_iter_init(&next, all);
    for (Entry entry = {0};
         g_variant_iter_next(&next, "(ttv)", &entry.key.low64, &entry.key.high64, &entry.value);)
        add(memo, entry);
}

void memo_save(Memo *memo) {
    if (!memo->path) return;
    GVariantBuilder array;
    g_variant_builder_init(&array, G_VARIANT_TYPE(MEMO_TYPE));
    for (guint i = 0; i < memo->owned->len; i++) {
        const Entry *entry = memo->owned->pdata[i];
        if (entry->wanted)
            g_variant_builder_add(&array, "(ttv)", entry->key.low64, entry->key.high64, entry->value);
    }
    g_autoptr(GVariant) all = g_variant_ref_sink(g_variant_builder_end(&array));
    g_autoptr(GByteArray) stored = g_byte_array_set_size(g_byte_array_new(), sizeof(Header));
    parcel_append(stored, all, memo->key, PURPOSE);
    *(Header *)stored->data =
        (Header){MEMO_MAGIC, hash_bytes(stored->data + sizeof(Header), stored->len - sizeof(Header))};
    g_autoptr(GError) cause = NULL;
    if (!disk_cache_prepare(memo->path, &cause) ||
        !draft_write_file(memo->path, 0600, stored->data, stored->len, false, &cause))
        log_note("%s; the next build will read every file again", cause->message);
}

GVariant *memo_get(Memo *memo, MemoKey key, const char *type) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&memo->lock);
    Entry *entry = g_hash_table_lookup(memo->entries, &(Entry){.key = key});
    if (!entry || !g_variant_is_of_type(entry->value, G_VARIANT_TYPE(type))) return NULL;
    entry->wanted = true;
    return entry->value;
}

GVariant *memo_put(Memo *memo, MemoKey key, GVariant *floating) {
    g_variant_get_data(g_variant_ref_sink(floating)); // flat, it takes a fraction of the memory
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&memo->lock);
    Entry *old = g_hash_table_lookup(memo->entries, &(Entry){.key = key});
    if (old) old->wanted = false;
    add(memo, (Entry){key, floating, true});
    return floating;
}

void memo_note_text(GString *facts, const char *text) {
    g_string_append_c(g_string_append(facts, text ? text : ""), 0);
}

void memo_note_version(GString *facts, const struct stat *file) {
    const int64_t version[] = {(int64_t)file->st_ino, file->st_size, file->st_mode,
                               clock_from_timespec(file->st_mtim), clock_from_timespec(file->st_ctim)};
    g_string_append_len(facts, (const char *)version, sizeof version);
}

MemoKey memo_key(const GString *facts) {
    return XXH3_128bits_withSeed(facts->str, facts->len, g_str_hash(BUNDLEFS_VERSION));
}
