// SHA-256, for content that must be known from its digest even where someone might forge it.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHA256_SIZE 32

typedef struct {
    uint8_t bytes[SHA256_SIZE];
} Sha256;

typedef struct {
    char text[2 * SHA256_SIZE + 1];
} Sha256Text;

Sha256 sha256_of(const void *data, size_t length);
bool sha256_equal(const Sha256 *a, const Sha256 *b);
// Lower-case hexadecimal.
Sha256Text sha256_format(const Sha256 *digest);
// Takes exactly 64 hexadecimal digits, in either case.
bool sha256_parse(const char *text, Sha256 *digest);

// For bytes that come in pieces.
typedef struct evp_md_ctx_st Sha256Stream;
Sha256Stream *sha256_stream_new(void);
void sha256_stream_add(Sha256Stream *stream, const void *data, size_t length);
Sha256 sha256_stream_end(Sha256Stream *stream);
void sha256_stream_free(Sha256Stream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sha256Stream, sha256_stream_free)
