#include "bundle/remote.h"

#include "base/log.h"
#include "bundle/visit.h"
#include "net/url.h"

#include <string.h>

static void visit_clear(Visit *visit) {
    g_free(visit->url);
    g_free(visit->label);
    g_free(visit->pin);
    g_clear_pointer(&visit->versions, g_array_unref);
    g_clear_pointer(&visit->bundle, bundle_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Visit, visit_clear)

Sha256Text visit_name(const Visit *visit, const char *kind, const void *identity, size_t length) {
    g_autofree char *salt = visit->options->rescan || !identity ? g_uuid_string_random() : g_strdup("");
    Sha256 parts[] = {sha256_of(kind, strlen(kind)), sha256_of(salt, strlen(salt)),
                      sha256_of(identity, length)};
    Sha256 name = sha256_of(parts, sizeof parts);
    return sha256_format(&name);
}

static void mark(Visit *visit, const char *name) {
    if (!visit->bundle) return;
    visit->bundle->version = g_strdup(name);
    bundle_keep(visit->bundle, visit->store, name);
    bundle_keep(visit->bundle, visit->store, versions_name(visit->url).text);
}

static bool visit_manifest(Visit *visit, GBytes *text, UrlVersion *version, GError **error) {
    Sha256 digest = sha256_of(g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    *version = (UrlVersion){VERSION_RELEASE, sha256_format(&digest)};
    if (visit->pin && strcmp(visit->pin, version->name.text) != 0)
        return fail(error, EBADMSG, "%s: its SHA-256 is %s, not the pinned one", visit->label,
                    version->name.text);
    return visit_release(visit, text, error);
}

// Without these notes the copy is of no use offline, which is all that a fetch is for.
static bool remember(const Visit *visit, const UrlVersion *version, GBytes *manifest, GError **error) {
    DiskCache *disk = visit->store->disk;
    g_autoptr(GError) cause = NULL;
    if ((!manifest || versions_keep_manifest(disk, version->name.text, manifest, &cause)) &&
        versions_add(disk, visit->url, version, &cause))
        return true;
    if (visit->purpose != VISIT_OPEN)
        return fail(error, error_code(cause), "%s: %s", visit->label, cause->message);
    log_warning("%s: %s; this version will not open offline", visit->label, cause->message);
    return true;
}

static bool visit_server(Visit *visit, GError **error) {
    DiskCache *disk = visit->store->disk;
    bool trusting = !visit->options->rescan, has_copy = visit->versions->len && !visit->options->needs_server;
    // A pinned manifest cannot have changed.
    g_autoptr(GBytes) pinned = visit->pin && trusting ? versions_load_manifest(disk, visit->pin) : NULL;
    g_auto(Probe) probe = {0};
    UrlVersion version;
    if (!pinned && !probe_url(&probe, visit->store->http, visit->url, has_copy, error))
        return fail_within(error, "%s: ", visit->label);
    if (!(pinned || probe.manifest ? visit_manifest(visit, pinned ? pinned : probe.head, &version, error)
                                   : visit_archive(visit, &probe, &version, error)))
        return false;
    mark(visit, version.name.text);
    return !trusting || pinned || remember(visit, &version, probe.manifest ? probe.head : NULL, error);
}

static bool visit_copy(Visit *visit, const UrlVersion *version, GError **error) {
    if (version->kind != VERSION_RELEASE) return visit_known_archive(visit, version, error);
    g_autoptr(GBytes) text = versions_load_manifest(visit->store->disk, version->name.text);
    return text ? visit_manifest(visit, text, &(UrlVersion){0}, error) : fail_code(error, ENODATA);
}

// Sets `error` only where a copy is there but cannot be opened, as without its key.
static bool visit_newest_copy(Visit *visit, GError **error) {
    visit->offline = true;
    for (guint i = 0; i < visit->versions->len; i++) {
        const UrlVersion *version = &g_array_index(visit->versions, UrlVersion, i);
        g_autoptr(GError) cause = NULL;
        if (visit_copy(visit, version, &cause)) {
            mark(visit, version->name.text);
            return true;
        }
        if (!*error && error_code(cause) != ENODATA) *error = g_steal_pointer(&cause);
    }
    return false;
}

static bool visit_start(Visit *visit, const char *location, GError **error) {
    if (!(visit->url = url_parse(location, &visit->pin, error))) return false;
    visit->label = url_public(visit->url);
    visit->versions = versions_load(visit->store->disk, visit->url);
    if (visit->options->rescan) g_array_set_size(visit->versions, 0);
    return true;
}

Bundle *remote_open(Store *store, const char *location, const BundleOptions *options, GError **error) {
    g_auto(Visit) visit = {store, options, VISIT_OPEN};
    g_autoptr(GError) cause = NULL, refusal = NULL;
    if (!visit_start(&visit, location, error)) return NULL;
    if (visit_server(&visit, &cause)) return g_steal_pointer(&visit.bundle);
    if (error_code(cause) != EHOSTUNREACH || options->needs_server || options->rescan) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return NULL;
    }
    if (!visit_newest_copy(&visit, &refusal))
        return fail_null(error, EHOSTUNREACH, "%s; %s", cause->message,
                         refusal ? refusal->message : "the disk cache has no complete copy");
    log_warning("%s; working offline, from the newest copy in the disk cache", cause->message);
    visit.bundle->offline = true;
    return g_steal_pointer(&visit.bundle);
}

bool remote_fetch(Store *store, const char *location, const BundleOptions *options, bool all,
                  GError **error) {
    g_auto(Visit) visit = {store, options, all ? VISIT_FETCH_ALL : VISIT_FETCH};
    return visit_start(&visit, location, error) && visit_server(&visit, error);
}
