// Reading a YAML file's values, with errors that give the file, the line and the nearest valid word.
#pragma once

#include "base/error.h"

#include <yaml.h>

typedef struct {
    const char *name; // for messages
    yaml_document_t yaml;
} Document;

typedef const yaml_node_t *Value;

// An empty file has no root.
bool document_parse(Document *document, const char *name, const char *saved, size_t length, GError **error);
void document_clear(Document *document);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Document, document_clear)

static inline unsigned document_line(Value value) {
    return (unsigned)value->start_mark.line + 1;
}

// Puts the file and the line before an error's message. Returns false.
bool document_blame(const Document *document, Value value, GError **error);
bool document_fail(const Document *document, Value value, GError **error, const char *format, ...)
    G_GNUC_PRINTF(4, 5);

// `what` names the value in messages.
const char *document_text(const Document *document, Value value, const char *what, GError **error);
// Finds a value among `words`, which end with NULL. Case is ignored, and "_" or " " matches "-".
bool document_word(const Document *document, Value value, const char *what, const char *const *words,
                   int *found, GError **error);
bool document_flag(const Document *document, Value value, const char *what, int *flag, GError **error);
// The Values of a list. A single value is a list of one, and nothing an empty list.
GPtrArray *document_items(Document *document, Value value);
// The keys and values of a mapping, in turn.
GPtrArray *document_pairs(Document *document, Value value, const char *what, GError **error);
// Sets one of `fields`, which start as NULL, for each of `keys` that the mapping has.
bool document_fields(Document *document, Value value, const char *what, const char *const *keys,
                     Value *fields, GError **error);
