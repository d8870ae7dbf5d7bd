// What one build leaves in the cache directory for the next: results, each filed under a digest of all
// that it depends on. Losing it costs only time.
#pragma once

#include "base/hash.h"
#include "source/key.h"

#include <sys/stat.h>

typedef XXH128_hash_t MemoKey;
typedef struct Memo Memo;

// With a `key`, the file is sealed, since it holds names. With a NULL `path`, nothing is loaded or saved.
Memo *memo_new(const char *path, const Key *key);
void memo_load(Memo *memo);
// Keeps only what this build has got or put.
void memo_save(Memo *memo);
void memo_free(Memo *memo);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Memo, memo_free)

// These two are thread-safe. The memo owns the result, which is NULL unless it has that type.
GVariant *memo_get(Memo *memo, MemoKey key, const char *type);
GVariant *memo_put(Memo *memo, MemoKey key, GVariant *floating);

// A key is the digest of a list of facts.
void memo_note_text(GString *facts, const char *text);
void memo_note_version(GString *facts, const struct stat *file);
MemoKey memo_key(const GString *facts);
