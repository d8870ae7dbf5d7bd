// One attempt at a request, through any redirects. For http.c.
#pragma once

#include "net/access.h"
#include "net/http.h"

// Keeps its sockets open between attempts. One thread at a time may use it.
typedef struct Link Link;

Link *link_new(GError **error);
void link_free(Link *link);

typedef struct {
    Http *http;
    HttpRequest *request;
    const Access *access;
    _Atomic uint64_t *bytes; // counts what arrives
    int64_t silence;         // how long the server may send next to nothing
    int64_t heard;           // set to when it last sent more than that
    int64_t retry_after;     // set to the wait that it asked for
} Exchange;

// Fails with EAGAIN if another attempt may do better.
bool exchange_run(Exchange *exchange, Link *link, GError **error);
