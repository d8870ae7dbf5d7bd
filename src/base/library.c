#include "base/library.h"

#include "base/log.h"

#include <dlfcn.h>
#include <unistd.h>

bool library_load(const char *soname, GError **error) {
    return dlopen(soname, RTLD_LAZY) || fail(error, ELIBACC, "cannot load a library: %s", dlerror());
}

void *library_find(void *_Atomic *known, const char *soname, const char *name) {
    if (*known) return *known;
    void *library = dlopen(soname, RTLD_LAZY);
    if (library) *known = dlsym(library, name);
    if (*known) return *known;
    log_error("cannot load a library: %s", dlerror());
    _exit(1);
}
