#include "net/libcurl.h"

static void *start(void *unused G_GNUC_UNUSED) {
    return GINT_TO_POINTER(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
}

bool libcurl_load(GError **error) {
    static GOnce once = G_ONCE_INIT;
    if (!library_load(LIBCURL, error)) return fail_within(error, "URLs need libcurl; install libcurl4: ");
    return g_once(&once, start, NULL) || fail(error, ELIBACC, "libcurl did not start");
}
