// libcurl, loaded on first use: linking it would cost every local command about 4 ms.
#pragma once

#include "base/error.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

// clang-format off
#define LIBCURL_FUNCTIONS(F) \
    F(global_init) F(getdate) F(slist_append) F(slist_free_all) \
    F(easy_init) F(easy_reset) F(easy_setopt) F(easy_getinfo) F(easy_strerror) F(easy_cleanup) \
    F(multi_init) F(multi_add_handle) F(multi_perform) F(multi_poll) F(multi_info_read) \
    F(multi_remove_handle) F(multi_cleanup)
// clang-format on

typedef struct {
#define LIBCURL_MEMBER(name) __typeof__(curl_##name) *(name);
    LIBCURL_FUNCTIONS(LIBCURL_MEMBER)
#undef LIBCURL_MEMBER
} Libcurl;

// Thread-safe.
const Libcurl *libcurl_load(GError **error);
