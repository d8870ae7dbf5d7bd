#include "net/http.h"

#include "base/clock.h"
#include "base/libcrypto.h"
#include "base/limits.h"
#include "net/exchange.h"
#include "net/url.h"

#define DEFAULT_TIMEOUT 15
#define MOST_LINKS 24
#define SMALLEST_BUFFER (16 * KIB)
#define LARGEST_BUFFER (256 * KIB)
#define MOST_ATTEMPTS 7
#define BRIEF_ATTEMPTS 2
#define FIRST_BACKOFF (100 * MILLISECOND)
#define CANCEL_CHECK_TIME (20 * MILLISECOND)
// The kernel repeats a failed read at once. So for this long after giving up, one attempt is enough.
#define REPEAT_TIME SECOND

// Each server has links of its own, so that a dead one holds up no other.
typedef struct {
    GQueue idle;
    unsigned busy;
    int64_t not_before; // from Retry-After
    int64_t given_up;   // when; 0 once it has answered again
} Server;

struct Http {
    char *token_file, *ca_file;
    int64_t timeout;
    size_t buffer_size;
    atomic_bool stopped;
    _Atomic uint64_t bytes, requests;
    char *first_origin; // set once
    GMutex lock;        // guards the servers
    GCond link_returned;
    GHashTable *servers; // by origin
};

// Between a reader and its download lie several layers that have no business with cancelling.
static _Thread_local struct {
    bool (*cancelled)(void *context);
    void *context;
} watch;

static void server_free(void *server) {
    g_queue_clear_full(&((Server *)server)->idle, (GDestroyNotify)link_free);
    g_free(server);
}

// A daemon leaves its working directory. Links stay as they are, since secrets are replaced by moving one.
static char *absolute(const char *path) {
    return path && *path ? g_canonicalize_filename(path, NULL) : NULL;
}

Http *http_new(const HttpOptions *options) {
    Http *http = g_new0(Http, 1);
    http->token_file = absolute(options->token_file ? options->token_file : g_getenv("BUNDLEFS_TOKEN_FILE"));
    http->ca_file = absolute(options->ca_file);
    http->timeout = (options->timeout ? options->timeout : DEFAULT_TIMEOUT) * SECOND;
    http->buffer_size = options->memory ? CLAMP(options->memory / MOST_LINKS, SMALLEST_BUFFER, LARGEST_BUFFER)
                                        : LARGEST_BUFFER;
    http->servers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, server_free);
    return http;
}

void http_free(Http *http) {
    g_hash_table_unref(http->servers);
    g_free(http->first_origin);
    g_free(http->token_file);
    g_free(http->ca_file);
    g_free(http);
}

void http_stop(Http *http) {
    http->stopped = true;
}

void http_watch(bool (*cancelled)(void *context), void *context) {
    watch.cancelled = cancelled;
    watch.context = context;
}

bool http_flag_is_set(void *flag) {
    return *(atomic_bool *)flag;
}

bool http_pause(Http *http, int64_t time, GError **error) {
    for (int64_t end = clock_now() + time, left;
         !http->stopped && !(watch.cancelled && watch.cancelled(watch.context));) {
        if ((left = end - clock_now()) <= 0) return true;
        g_usleep((gulong)(MIN(left, CANCEL_CHECK_TIME) / MICROSECOND));
    }
    return fail_code(error, EINTR);
}

int64_t http_patience(const Http *http) {
    return http->timeout / 3;
}

size_t http_buffer_size(const Http *http) {
    return http->buffer_size;
}

HttpStats http_stats(Http *http) {
    HttpStats stats = {http->bytes, http->requests};
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&http->lock);
    GHashTableIter servers;
    g_hash_table_iter_init(&servers, http->servers);
    for (void *server; g_hash_table_iter_next(&servers, NULL, &server);)
        stats.offline |= ((Server *)server)->given_up != 0;
    return stats;
}

typedef struct {
    Http *http;
    Server *server;
    int64_t started, deadline;
    unsigned failures, most_attempts;
} Effort;

static Effort effort_start(Http *http, const char *url, bool brief) {
    g_autofree char *origin = url_origin(url);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&http->lock);
    Server *server = g_hash_table_lookup(http->servers, origin);
    if (!server) g_hash_table_insert(http->servers, g_steal_pointer(&origin), server = g_new0(Server, 1));
    int64_t now = clock_now();
    bool repeated = server->given_up && now - server->given_up < REPEAT_TIME;
    return (Effort){http, server,
                    now,  now + (brief || repeated ? http_patience(http) : http->timeout),
                    0,    repeated ? 1 : brief ? BRIEF_ATTEMPTS : MOST_ATTEMPTS};
}

// Time in the queue is not held against a server that is serving others.
static bool wait_for_turn(Effort *effort, Link **link, GError **error) {
    Http *http = effort->http;
    Server *server = effort->server;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&http->lock);
    for (int64_t now = clock_now(), last; server->busy == MOST_LINKS || now < server->not_before;) {
        if (!http_pause(http, 0, error)) return false;
        if (server->not_before >= effort->deadline)
            return fail(error, EHOSTUNREACH, "the server asks to be left alone for another %d s",
                        (int)((server->not_before - now) / SECOND + 1));
        if (server->given_up > effort->started)
            return fail(error, EHOSTUNREACH, "the server does not answer");
        g_cond_wait_until(&http->link_returned, &http->lock, (now + CANCEL_CHECK_TIME) / MICROSECOND);
        last = now;
        now = clock_now();
        if (last >= server->not_before) effort->deadline += now - last;
    }
    server->busy++;
    *link = g_queue_pop_head(&server->idle);
    return true;
}

static bool attempt(Effort *effort, HttpRequest *request, const Access *access, GError **error) {
    Http *http = effort->http;
    Link *link;
    if (!http_pause(http, 0, error) || !wait_for_turn(effort, &link, error)) return false;
    // A first attempt may be on a connection that has silently died, so it leaves time for another.
    int64_t now = clock_now(), left = effort->deadline - now;
    Exchange exchange = {http, request, access, &http->bytes, effort->failures ? left : http_patience(http)};
    uint64_t offset = request->offset;
    http->requests++;
    bool ok = (link || (link = link_new(error))) && exchange_run(&exchange, link, error);
    OPENSSL_thread_stop(); // a pool's thread may outlive libcrypto, which could then not free its state
    if (request->offset > offset) {
        effort->deadline = exchange.heard + http->timeout;
        effort->most_attempts = MOST_ATTEMPTS;
        effort->failures = 0;
    } else {
        effort->deadline += MAX(exchange.heard - now, 0);
        effort->failures++;
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&http->lock);
    Server *server = effort->server;
    if (link) g_queue_push_head(&server->idle, link);
    if (exchange.retry_after) server->not_before = clock_now() + exchange.retry_after;
    if (ok) server->given_up = 0;
    server->busy--;
    g_cond_signal(&http->link_returned);
    return ok;
}

static int64_t backoff(unsigned failures) {
    return failures ? (int64_t)((double)(FIRST_BACKOFF << (failures - 1)) * g_random_double_range(0.75, 1.25))
                    : 0;
}

bool http_get(Http *http, HttpRequest *request, GError **error) {
    g_auto(Access) access = {0};
    if (!url_is_s3(request->url) && g_once_init_enter(&http->first_origin))
        g_once_init_leave(&http->first_origin, url_origin(request->url));
    if (!access_find(&access, request->url, g_atomic_pointer_get(&http->first_origin), http->token_file,
                     http->ca_file, error))
        return false;
    Effort effort = effort_start(http, access.url, request->brief);
    g_autoptr(GError) cause = NULL;
    while (!attempt(&effort, request, &access, &cause)) {
        int64_t wait = backoff(effort.failures);
        if (error_code(cause) == EAGAIN &&
            (effort.failures >= effort.most_attempts || clock_now() + wait >= effort.deadline))
            cause->code = EHOSTUNREACH;
        if (error_code(cause) != EAGAIN) break;
        g_clear_error(&cause);
        if (!http_pause(http, wait, error)) return false;
    }
    if (!cause) return true;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&http->lock);
    if (error_code(cause) == EHOSTUNREACH) effort.server->given_up = clock_now();
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}
