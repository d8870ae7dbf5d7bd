// http://, https:// and s3:// URLs. One may carry a password or a signed query, so only url_public's
// result is ever shown.
#pragma once

#include "base/error.h"

// Whether the text starts with one of the three schemes.
bool url_detect(const char *text);
bool url_is_s3(const char *url);
// Checks a URL as a user gave it, and returns it ready for a request, without its fragment. Sets `sha256`
// to the lower-case digest of a "#sha256=" fragment, or to NULL.
char *url_parse(const char *text, char **sha256, GError **error);
// Without user, password, query and fragment.
char *url_public(const char *url);
// "scheme://host:port", in lower case.
char *url_origin(const char *url);
// A clean path in the folder of a parsed URL. The query is kept, since it may be what grants access.
char *url_beside(const char *url, const char *path);
