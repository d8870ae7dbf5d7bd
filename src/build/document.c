#include "build/document.h"

#include "base/whole.h"

#include <string.h>

// libyaml takes quadratic time on deep nesting. A rules file needs four levels.
#define DEEPEST 32
#define LONGEST_COMPARED 64

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_parser_t, yaml_parser_delete)

static void start(yaml_parser_t *parser, const char *text, size_t length) {
    yaml_parser_initialize(parser);
    yaml_parser_set_input_string(parser, (const unsigned char *)text, length);
}

static bool fail_syntax(const char *name, const yaml_parser_t *parser, const char *text, size_t length,
                        GError **error) {
    const char *problem = parser->problem ? parser->problem : "out of memory";
    size_t line = parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR) {
        for (size_t i = 0; i < parser->problem_offset; i++) line += text[i] == '\n';
        return fail(error, EINVAL, "%s:%zu: %s; save the file as UTF-8", name, line, problem);
    }
    const char *context = parser->context ? parser->context : "";
    const char *hint =
        strstr(context, "alias") || strstr(problem, "alias")         ? "; quote a pattern that starts with *"
        : strstr(problem, "escape")                                  ? "; put backslashes in 'single quotes'"
        : strstr(problem, "any token") && memchr(text, '\t', length) ? "; indent with spaces, not tabs"
                                                                     : "";
    return fail(error, EINVAL, "%s:%zu: %s%s%s%s", name, line, problem, *context ? " " : "", context, hint);
}

static bool check_shape(const char *name, const char *text, size_t length, GError **error) {
    g_auto(yaml_parser_t) parser;
    start(&parser, text, length);
    for (int depth = 0, documents = 0;;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) return fail_syntax(name, &parser, text, length, error);
        yaml_event_type_t type = event.type;
        size_t line = event.start_mark.line + 1;
        yaml_event_delete(&event);
        if (type == YAML_STREAM_END_EVENT) return true;
        bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        if (opens && !depth && documents++)
            return fail(error, EINVAL, "%s:%zu: a second document starts here; remove the ---", name, line);
        depth += opens - (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT);
        if (depth > DEEPEST) return fail(error, EINVAL, "%s:%zu: nested too deeply", name, line);
    }
}

// Text that was copied from a web page brings no-break spaces, and that from a chat its code fence. Lines
// keep their numbers.
static void undo_pasting(GString *text) {
    char *kept = text->str;
    for (const char *next = text->str; next < text->str + text->len; next++) {
        bool starts_line = kept == text->str || kept[-1] == '\n',
             no_break = next[0] == '\xc2' && next[1] == '\xa0';
        *kept++ = (char)(no_break ? ' ' : starts_line && !strncmp(next, "```", 3) ? '#' : *next);
        next += no_break;
    }
    g_string_truncate(text, (size_t)(kept - text->str));
}

bool document_parse(Document *document, const char *name, const char *saved, size_t length, GError **error) {
    g_autoptr(GString) text = g_string_new_len(saved, (gssize)length);
    whole_to_utf8(text);
    undo_pasting(text);
    g_auto(yaml_parser_t) parser;
    start(&parser, text->str, text->len);
    document->name = name;
    return check_shape(name, text->str, text->len, error) &&
           (yaml_parser_load(&parser, &document->yaml) ||
            fail_syntax(name, &parser, text->str, text->len, error));
}

void document_clear(Document *document) {
    yaml_document_delete(&document->yaml);
}

bool document_blame(const Document *document, Value value, GError **error) {
    return fail_within(error, "%s:%u: ", document->name, document_line(value));
}

bool document_fail(const Document *document, Value value, GError **error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(error_domain(), EINVAL, format, arguments));
    va_end(arguments);
    return document_blame(document, value, error);
}

static bool is_nothing(Value value) {
    return !value ||
           (value->type == YAML_SCALAR_NODE && value->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
            g_strv_contains((const char *const[]){"", "~", "null", NULL},
                            (const char *)value->data.scalar.value));
}

const char *document_text(const Document *document, Value value, const char *what, GError **error) {
    if (value->type == YAML_SCALAR_NODE && value->data.scalar.length &&
        strlen((const char *)value->data.scalar.value) == value->data.scalar.length)
        return (const char *)value->data.scalar.value;
    document_fail(document, value, error, "%s needs one value", what);
    return NULL;
}

static size_t edit_distance(const char *a, const char *b) {
    size_t row[LONGEST_COMPARED + 1], length = strnlen(a, LONGEST_COMPARED);
    for (size_t i = 0; i <= length; i++) row[i] = i;
    for (; *b; b++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t changed = diagonal + (a[i - 1] != *b);
            diagonal = row[i];
            row[i] = MIN(changed, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

bool document_word(const Document *document, Value value, const char *what, const char *const *words,
                   int *found, GError **error) {
    const char *text = document_text(document, value, what, error);
    if (!text) return false;
    g_autofree char *word = g_strdelimit(g_strstrip(g_ascii_strdown(text, -1)), "_ ", '-');
    *found = 0;
    for (int i = 1; words[i]; i++)
        if (edit_distance(word, words[i]) < edit_distance(word, words[*found])) *found = i;
    if (!strcmp(word, words[*found])) return true;
    g_autofree char *choices = g_strjoinv(", ", (char **)words);
    return document_fail(document, value, error, "unknown %s '%s'; did you mean '%s'? The choices are %s",
                         what, text, words[*found], choices);
}

bool document_flag(const Document *document, Value value, const char *what, int *flag, GError **error) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", NULL};
    g_autofree char *name = g_strdup_printf("%s value", what);
    if (!document_word(document, value, name, words, flag, error)) return false;
    *flag %= 2;
    return true;
}

GPtrArray *document_items(Document *document, Value value) {
    GPtrArray *items = g_ptr_array_new();
    if (is_nothing(value)) return items;
    if (value->type != YAML_SEQUENCE_NODE) {
        g_ptr_array_add(items, (void *)value);
        return items;
    }
    for (const int *item = value->data.sequence.items.start; item < value->data.sequence.items.top; item++)
        g_ptr_array_add(items, yaml_document_get_node(&document->yaml, *item));
    return items;
}

GPtrArray *document_pairs(Document *document, Value value, const char *what, GError **error) {
    if (is_nothing(value)) return g_ptr_array_new();
    if (value->type != YAML_MAPPING_NODE) {
        document_fail(document, value, error, "%s needs pairs of the form `key: value`", what);
        return NULL;
    }
    GPtrArray *pairs = g_ptr_array_new();
    for (const yaml_node_pair_t *pair = value->data.mapping.pairs.start; pair < value->data.mapping.pairs.top;
         pair++) {
        g_ptr_array_add(pairs, yaml_document_get_node(&document->yaml, pair->key));
        g_ptr_array_add(pairs, yaml_document_get_node(&document->yaml, pair->value));
    }
    return pairs;
}

bool document_fields(Document *document, Value value, const char *what, const char *const *keys,
                     Value *fields, GError **error) {
    g_autoptr(GPtrArray) pairs = document_pairs(document, value, what, error);
    for (guint i = 0; pairs && i < pairs->len; i += 2) {
        int key;
        if (!document_word(document, pairs->pdata[i], "key", keys, &key, error)) return false;
        if (fields[key])
            return document_fail(document, pairs->pdata[i], error, "'%s' is given twice", keys[key]);
        fields[key] = pairs->pdata[i + 1];
    }
    return pairs;
}
