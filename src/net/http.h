// GET requests, with reused connections, redirects and retries. Every call is thread-safe.
#pragma once

#include "base/error.h"

#include <stdatomic.h>
#include <stdint.h>

#define HTTP_UNKNOWN_SIZE UINT64_MAX

typedef struct Http Http;

typedef struct {
    const char *token_file, *ca_file; // may be NULL
    unsigned timeout;                 // seconds without progress before a request fails; 0 for the default
    uint64_t memory;                  // for the buffers of all connections to a server; 0 for no limit
} HttpOptions;

typedef struct {
    bool partial;          // the server honoured the range
    bool encoded;          // the body is compressed in transit, and is passed on decoded
    uint64_t offset, size; // where the body starts, and the size of the whole file if that is known
    const char *validator; // the ETag, or else Last-Modified, or else ""
} HttpAnswer;

typedef struct HttpRequest HttpRequest;

// The callbacks run in this order for each attempt. One that fails with EAGAIN causes another attempt.
struct HttpRequest {
    const char *url;
    // An `end` of 0 asks for the whole file, compressed if the server likes. The callbacks may change both
    // for the next attempt; one that raises `offset` is progress, and does not count as a failure.
    uint64_t offset, end;
    bool (*begin)(HttpRequest *request, const HttpAnswer *answer, GError **error);
    bool (*take)(HttpRequest *request, const uint8_t *data, size_t length, GError **error);
    bool (*finish)(HttpRequest *request, GError **error); // optional
    bool satisfied;                                       // set by a callback that wants no more of the body
    bool brief;                                           // gives up early, because the caller has a copy
};

Http *http_new(const HttpOptions *options);
void http_free(Http *http);

// Fails with EHOSTUNREACH if the server is down or keeps answering wrongly. Messages do not name the URL.
bool http_get(Http *http, HttpRequest *request, GError **error);

// From now on every request and pause fails with EINTR.
void http_stop(Http *http);
// The same for the calling thread alone, whenever `cancelled` says so. NULL ends the arrangement.
void http_watch(bool (*cancelled)(void *context), void *context);
// A `cancelled` whose context is an atomic_bool.
bool http_flag_is_set(void *flag);
// In nanoseconds, as is the next.
bool http_pause(Http *http, int64_t time, GError **error);
// How long a first attempt waits for a silent server.
int64_t http_patience(const Http *http);

// What one connection's receiving buffer takes while an answer arrives.
size_t http_buffer_size(const Http *http);

typedef struct {
    uint64_t bytes, requests;
    bool offline; // the last request to some server was given up
} HttpStats;
HttpStats http_stats(Http *http);
