#include "net/exchange.h"

#include "base/clock.h"
#include "base/limits.h"
#include "base/version.h"
#include "net/libcurl.h"
#include "net/url.h"

#include <inttypes.h>
#include <string.h>

#define MOST_REDIRECTS 10
#define CANCEL_CHECK_MILLISECONDS 20
// Less than this is not progress, or a server could hold a reader forever with a byte now and then.
#define LEAST_PROGRESS (4 * KIB)
// An error's body is read so that the connection can be used again, unless it is longer than this.
#define LONGEST_IGNORED_BODY (64 * KIB)
#define LONGEST_RETRY_AFTER 300
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

struct Link {
    CURLM *multi;
    CURL *easy;
};

Link *link_new(GError **error) {
    if (!libcurl_load(error)) return NULL;
    Link link = {curl_multi_init(), curl_easy_init()};
    if (link.multi && link.easy) return g_memdup2(&link, sizeof link);
    curl_easy_cleanup(link.easy);
    curl_multi_cleanup(link.multi);
    return fail_null(error, EAGAIN, "out of memory or descriptors");
}

void link_free(Link *link) {
    curl_easy_cleanup(link->easy);
    curl_multi_cleanup(link->multi);
    g_free(link);
}

// One request and its response.
typedef struct {
    Exchange *exchange;
    Link *link;
    GHashTable *headers; // by name, in lower case
    struct curl_slist *lines;
    long status;
    bool begun;
    uint64_t ignored, counted, counted_when_heard;
    GError *refusal; // by a callback
    char detail[CURL_ERROR_SIZE];
} Hop;

static void hop_clear(Hop *hop) {
    curl_multi_remove_handle(hop->link->multi, hop->link->easy);
    curl_easy_reset(hop->link->easy);
    curl_slist_free_all(hop->lines);
    g_hash_table_unref(hop->headers);
    g_clear_error(&hop->refusal);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Hop, hop_clear)

static const char *header(const Hop *hop, const char *name) {
    const char *value = g_hash_table_lookup(hop->headers, name);
    return value ? value : "";
}

static uint64_t parse_size(const char *text) {
    guint64 size;
    return g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, &size, NULL) ? size : HTTP_UNKNOWN_SIZE;
}

static bool begin(Hop *hop, GError **error) {
    const char *tag = header(hop, "etag"), *encoding = header(hop, "content-encoding");
    HttpAnswer answer = {.partial = hop->status == 206,
                         .encoded = *encoding && g_ascii_strcasecmp(encoding, "identity"),
                         .size = parse_size(header(hop, "content-length")),
                         .validator = *tag ? tag : header(hop, "last-modified")};
    if (answer.partial) {
        g_auto(GStrv) range = g_strsplit_set(header(hop, "content-range"), " -/", 5);
        if (g_strv_length(range) != 4 || (answer.offset = parse_size(range[1])) == HTTP_UNKNOWN_SIZE)
            return fail(error, EAGAIN, "the server sent a range without saying which");
        answer.size = parse_size(range[3]);
    }
    if (answer.encoded) answer.size = HTTP_UNKNOWN_SIZE;
    hop->begun = true;
    return hop->exchange->request->begin(hop->exchange->request, &answer, error);
}

static size_t on_header(char *line, size_t one G_GNUC_UNUSED, size_t length, void *context) {
    Hop *hop = context;
    const char *colon = memchr(line, ':', length);
    if (colon) {
        g_hash_table_insert(hop->headers, g_ascii_strdown(line, colon - line),
                            g_strstrip(g_strndup(colon + 1, length - (size_t)(colon + 1 - line))));
    } else if (length <= strlen("\r\n") && !hop->begun) {
        curl_easy_getinfo(hop->link->easy, CURLINFO_RESPONSE_CODE, &hop->status);
        if (hop->status < 200) g_hash_table_remove_all(hop->headers);
        if ((hop->status == 200 || hop->status == 206) && !begin(hop, &hop->refusal)) return 0;
    }
    return hop->exchange->request->satisfied ? 0 : length;
}

static size_t on_body(char *data, size_t one G_GNUC_UNUSED, size_t length, void *context) {
    Hop *hop = context;
    HttpRequest *request = hop->exchange->request;
    if (!hop->begun) return (hop->ignored += length) <= LONGEST_IGNORED_BODY ? length : 0;
    return request->take(request, (uint8_t *)data, length, &hop->refusal) && !request->satisfied ? length : 0;
}

#define SET(option, value) curl_easy_setopt(hop->link->easy, CURLOPT_##option, value)

static void add_line(Hop *hop, const char *line) {
    hop->lines = curl_slist_append(hop->lines, line);
}

static void add_credentials(Hop *hop, const Access *access) {
    if (access->header) add_line(hop, access->header);
    if (!access->s3_scope) return;
    add_line(hop, "x-amz-content-sha256: " EMPTY_SHA256);
    SET(AWS_SIGV4, access->s3_scope);
    SET(USERNAME, access->s3_key);
    SET(PASSWORD, access->s3_secret);
}

static void configure(Hop *hop, const char *url) {
    const HttpRequest *request = hop->exchange->request;
    const Access *access = hop->exchange->access;
    g_autofree char *origin = url_origin(url), *first_origin = url_origin(access->url);
    g_autofree char *range = g_strdup_printf("%" PRIu64 "-%" PRIu64, request->offset, request->end - 1);
    if (!strcmp(origin, first_origin)) add_credentials(hop, access);
    if (access->ca_file) SET(CAINFO, access->ca_file);
    if (request->end) SET(RANGE, range);
    SET(URL, url);
    SET(HTTPHEADER, hop->lines);
    SET(ACCEPT_ENCODING, request->end ? "identity" : "gzip");
    SET(USERAGENT, "bundlefs/" BUNDLEFS_VERSION);
    SET(NOSIGNAL, 1L);
    SET(QUICK_EXIT, 1L); // or ending an attempt would wait for a name server
    SET(TCP_KEEPALIVE, 1L);
    SET(SUPPRESS_CONNECT_HEADERS, 1L);
    SET(BUFFERSIZE, (long)http_buffer_size(hop->exchange->http));
    SET(ERRORBUFFER, hop->detail);
    SET(HEADERFUNCTION, on_header);
    SET(HEADERDATA, hop);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, hop);
}

static void count_bytes(Hop *hop) {
    curl_off_t received = 0;
    curl_easy_getinfo(hop->link->easy, CURLINFO_SIZE_DOWNLOAD_T, &received);
    if ((uint64_t)received <= hop->counted) return;
    *hop->exchange->bytes += (uint64_t)received - hop->counted;
    hop->counted = (uint64_t)received;
    if (!hop->begun || hop->counted - hop->counted_when_heard < LEAST_PROGRESS) return;
    hop->counted_when_heard = hop->counted;
    hop->exchange->heard = clock_now();
}

static bool perform(Hop *hop, CURLcode *result, GError **error) {
    const Link *link = hop->link;
    const Exchange *exchange = hop->exchange;
    curl_multi_add_handle(link->multi, link->easy);
    for (int left;; curl_multi_poll(link->multi, NULL, 0, CANCEL_CHECK_MILLISECONDS, NULL)) {
        curl_multi_perform(link->multi, &left);
        count_bytes(hop);
        const CURLMsg *done = curl_multi_info_read(link->multi, &left);
        if (done) {
            *result = done->data.result;
            return true;
        }
        if (!http_pause(exchange->http, 0, error)) return false;
        if (clock_now() - exchange->heard > exchange->silence)
            return fail(error, EAGAIN, "the server does not answer");
    }
}

static bool fail_transport(const Hop *hop, CURLcode result, GError **error) {
    const char *text = curl_easy_strerror(result), *detail = *hop->detail ? hop->detail : text;
    switch (result) {
    case CURLE_PEER_FAILED_VERIFICATION:
        return fail(error, EPROTO, "%s; if the server has a private authority, name it with --ca-file",
                    detail);
    case CURLE_SSL_CACERT_BADFILE: return fail(error, EINVAL, "%s", detail);
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL: return fail(error, EINVAL, "%s", text);
    case CURLE_COULDNT_RESOLVE_PROXY:
        return fail(error, EAGAIN, "%s", text); // the detail may hold its password
    default: return fail(error, EAGAIN, "%s", detail);
    }
}

static bool fail_status(const Hop *hop, bool redirected, GError **error) {
    long status = hop->status;
    const char *after = header(hop, "retry-after");
    int64_t seconds = g_ascii_isdigit(*after) ? g_ascii_strtoll(after, NULL, 10)
                      : *after                ? curl_getdate(after, NULL) - time(NULL)
                                              : 0;
    hop->exchange->retry_after = CLAMP(seconds, 0, LONGEST_RETRY_AFTER) * SECOND;
    // Where a redirect leads to a signed address that has expired, asking again gives a new one.
    bool expired = redirected && (status == 400 || status == 403 || status == 410);
    if (expired || status == 408 || status == 429 || status >= 500)
        return fail(error, EAGAIN, "the server answered %ld", status);
    if (status == 401 || status == 403)
        return fail(error, EACCES, "the server refused access (%ld); check %s", status,
                    url_is_s3(hop->exchange->request->url)
                        ? "the AWS_* variables"
                        : "--token-file or BUNDLEFS_TOKEN, and for a second server BUNDLEFS_TOKEN_SERVERS");
    if (status == 404 || status == 410)
        return fail(error, ENOENT, "the server has no such file (%ld)", status);
    if (status == 416) return fail(error, ERANGE, "the file on the server is too short (416)");
    const char *region = header(hop, "x-amz-bucket-region");
    return fail(error, EPROTO, "the server answered %ld%s%s", status, *region ? "; set AWS_REGION to " : "",
                region);
}

static bool check_redirect(const char *from, const char *to, GError **error) {
    if (!url_detect(to) || url_is_s3(to))
        return fail(error, EPROTO, "the server redirects to something that is not HTTP");
    return g_ascii_strncasecmp(from, "https:", strlen("https:")) ||
           !g_ascii_strncasecmp(to, "https:", strlen("https:")) ||
           fail(error, EPROTO, "the server redirects from HTTPS to HTTP, which is not safe");
}

// Redirects are followed here, not by libcurl, which would pass a header of ours on to any host.
bool exchange_run(Exchange *exchange, Link *link, GError **error) {
    HttpRequest *request = exchange->request;
    g_autofree char *url = g_strdup(exchange->access->url);
    exchange->heard = clock_now();
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        g_auto(Hop) hop = {exchange, link, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
        CURLcode result;
        configure(&hop, url);
        if (!perform(&hop, &result, error)) return false;
        if (hop.refusal) {
            g_propagate_error(error, g_steal_pointer(&hop.refusal));
            return false;
        }
        if (request->satisfied) return true;
        if (result && (hop.begun || hop.status < 300)) return fail_transport(&hop, result, error);
        if (hop.begun) return !request->finish || request->finish(request, error);
        const char *next = NULL;
        curl_easy_getinfo(link->easy, CURLINFO_REDIRECT_URL, &next);
        if (!next) return fail_status(&hop, redirects, error);
        if (!check_redirect(url, next, error)) return false;
        g_free(url);
        url = g_strdup(next);
    }
    return fail(error, ELOOP, "the server redirects more than %d times", MOST_REDIRECTS);
}
