#include "net/libcurl.h"

#include <dlfcn.h>

// A library is loaded into the whole process.
static Libcurl functions;

// Returns why it failed, or NULL.
static void *load(void *unused G_GNUC_UNUSED) {
    void *library = dlopen("libcurl.so.4", RTLD_LAZY | RTLD_LOCAL);
#define LOOK_UP(name) &&(functions.name = dlsym(library, "curl_" #name))
    if (!(library LIBCURL_FUNCTIONS(LOOK_UP))) return g_strdup(dlerror());
    return functions.global_init(CURL_GLOBAL_DEFAULT) ? "it did not start" : NULL;
}

const Libcurl *libcurl_load(GError **error) {
    static GOnce once = G_ONCE_INIT;
    const char *problem = g_once(&once, load, NULL);
    return problem ? fail_null(error, ELIBACC, "URLs need libcurl; install libcurl4 (%s)", problem)
                   : &functions;
}
