#include "bundle/probe.h"

#include "bundle/manifest.h"
#include "source/transfer.h"

typedef struct {
    HttpRequest request;
    Probe *probe;
    GByteArray *body;
} Prober;

static bool on_begin(HttpRequest *request, const HttpAnswer *answer, GError **error) {
    Prober *prober = (Prober *)request;
    Probe *probe = prober->probe;
    g_byte_array_set_size(prober->body, 0);
    if (answer->partial && (answer->encoded || answer->size == HTTP_UNKNOWN_SIZE)) request->end = 0;
    if (answer->partial && (answer->offset || !request->end))
        return fail(error, EAGAIN, "the server sent a range that cannot be used");
    probe->ranged = answer->partial;
    probe->size = answer->size;
    if (g_strlcpy(probe->validator, answer->validator, VALIDATOR_SIZE) >= VALIDATOR_SIZE)
        *probe->validator = 0;
    return probe->size == HTTP_UNKNOWN_SIZE || probe->size <= LIMIT_RELEASE ||
           fail(error, EFBIG, "a download is limited to 16 TiB");
}

static bool on_take(HttpRequest *request, const uint8_t *data, size_t length, GError **error) {
    const Prober *prober = (Prober *)request;
    GByteArray *body = g_byte_array_append(prober->body, data, (guint)length);
    if (body->len <= TRANSFER_BLOCK) return true;
    request->satisfied = !manifest_detect(body->data, MANIFEST_HEAD);
    uint64_t size = prober->probe->size;
    return request->satisfied || manifest_check_size(size == HTTP_UNKNOWN_SIZE ? body->len : size, error);
}

static bool on_finish(HttpRequest *request, GError **error) {
    Prober *prober = (Prober *)request;
    Probe *probe = prober->probe;
    if (!probe->ranged) probe->size = prober->body->len;
    if (prober->body->len == MIN(probe->size, TRANSFER_BLOCK) || prober->body->len == probe->size)
        return true;
    request->end = 0;
    return fail(error, EAGAIN, "the server sent a range of the wrong length");
}

bool probe_url(Probe *probe, Http *http, const char *url, bool brief, GError **error) {
    g_autoptr(GByteArray) body = g_byte_array_new();
    Prober prober = {{url, 0, TRANSFER_BLOCK, on_begin, on_take, on_finish, .brief = brief}, probe, body};
    if (!http_get(http, &prober.request, error)) return false;
    if (!body->len) return fail(error, EINVAL, "the file is empty");
    probe->manifest = manifest_detect(body->data, MIN(body->len, MANIFEST_HEAD));
    // Asking for the rest could join the halves of two versions.
    prober.request.end = 0;
    if (probe->manifest && body->len != probe->size && !http_get(http, &prober.request, error)) return false;
    probe->head = g_bytes_new(body->data, probe->manifest ? body->len : MIN(body->len, TRANSFER_BLOCK));
    return true;
}

void probe_clear(Probe *probe) {
    g_clear_pointer(&probe->head, g_bytes_unref);
}
