// Bundles and releases at URLs. `location` is a URL as the user gave it, which may end in "#sha256=".
#pragma once

#include "bundle/bundle.h"

// Downloads what must be there before the first read. While the server is down, opens the newest version
// that the disk cache has, and says so, unless `options` insist on the server.
Bundle *remote_open(Store *store, const char *location, const BundleOptions *options, GError **error);
// Downloads a bundle, or a release's built-in bundles, or with `all` its other ones too. Needs no key.
bool remote_fetch(Store *store, const char *location, const BundleOptions *options, bool all, GError **error);
