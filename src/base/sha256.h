// SHA-256, for content that must be known from its digest even where someone might forge it.
#pragma once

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
