// The first request to a URL, which tells what it holds. It is a GET, since some servers refuse HEAD.
#pragma once

#include "bundle/versions.h"
#include "net/http.h"

typedef struct {
    GBytes *head; // all of a manifest; otherwise the first block, or all that there is
    bool manifest;
    bool ranged;   // the server answers requests for ranges
    uint64_t size; // or HTTP_UNKNOWN_SIZE
    char validator[VALIDATOR_SIZE];
} Probe;

// With `brief`, gives up early on a server that is down.
bool probe_url(Probe *probe, Http *http, const char *url, bool brief, GError **error);
void probe_clear(Probe *probe);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Probe, probe_clear)
