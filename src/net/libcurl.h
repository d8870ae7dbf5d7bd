// libcurl, loaded on first use. A function that is not listed here does not link.
#pragma once

#include "base/library.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#define LIBCURL "libcurl.so.4"

// Comes before any other call. Thread-safe.
bool libcurl_load(GError **error);

#undef curl_easy_getinfo
#undef curl_easy_setopt
#define curl_easy_cleanup LIBRARY_FUNCTION(LIBCURL, curl_easy_cleanup)
#define curl_easy_getinfo LIBRARY_FUNCTION(LIBCURL, curl_easy_getinfo)
#define curl_easy_init LIBRARY_FUNCTION(LIBCURL, curl_easy_init)
#define curl_easy_reset LIBRARY_FUNCTION(LIBCURL, curl_easy_reset)
#define curl_easy_setopt LIBRARY_FUNCTION(LIBCURL, curl_easy_setopt)
#define curl_easy_strerror LIBRARY_FUNCTION(LIBCURL, curl_easy_strerror)
#define curl_getdate LIBRARY_FUNCTION(LIBCURL, curl_getdate)
#define curl_global_init LIBRARY_FUNCTION(LIBCURL, curl_global_init)
#define curl_multi_add_handle LIBRARY_FUNCTION(LIBCURL, curl_multi_add_handle)
#define curl_multi_cleanup LIBRARY_FUNCTION(LIBCURL, curl_multi_cleanup)
#define curl_multi_info_read LIBRARY_FUNCTION(LIBCURL, curl_multi_info_read)
#define curl_multi_init LIBRARY_FUNCTION(LIBCURL, curl_multi_init)
#define curl_multi_perform LIBRARY_FUNCTION(LIBCURL, curl_multi_perform)
#define curl_multi_poll LIBRARY_FUNCTION(LIBCURL, curl_multi_poll)
#define curl_multi_remove_handle LIBRARY_FUNCTION(LIBCURL, curl_multi_remove_handle)
#define curl_slist_append LIBRARY_FUNCTION(LIBCURL, curl_slist_append)
#define curl_slist_free_all LIBRARY_FUNCTION(LIBCURL, curl_slist_free_all)
