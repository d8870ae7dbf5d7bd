// Sizes and names as people type and read them.
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdint.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

// Reads "512", "64k", "1.5 GiB" and the like. Units are powers of 1024.
bool text_parse_size(const char *text, uint64_t *size, GError **error);
char *text_format_size(uint64_t size);
// Escapes control characters, so that a name cannot forge a line or drive a terminal.
char *text_printable(const char *text);
// A quick test for text that needs no escaping.
bool text_is_plain_ascii(const char *text, size_t length);
// A JSON string for users. Bytes that are not UTF-8 become U+FFFD.
json_t *text_to_json(const char *text);
