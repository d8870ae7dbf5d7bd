// Where a request for a URL goes, and with which credentials. Files are read anew for each request, so a
// token can be replaced under a running mount.
#pragma once

#include "base/error.h"

typedef struct {
    char *url;    // http or https
    char *header; // a line that carries a secret, or NULL
    char *ca_file;
    char *s3_key, *s3_secret, *s3_scope; // all NULL unless requests are to be signed
} Access;

// `first_origin` is that of the first http(s) URL that was asked for. `token_file` and `ca_file` may be NULL.
bool access_find(Access *access, const char *url, const char *first_origin, const char *token_file,
                 const char *ca_file, GError **error);
void access_clear(Access *access);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Access, access_clear)
