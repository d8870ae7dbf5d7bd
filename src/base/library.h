// Shared libraries that are loaded when they are first called. Linking the large ones would take most of
// the time of a short command that needs none of them. All of this is thread-safe.
#pragma once

#include "base/error.h"

// For a caller that can do without the library. Otherwise a missing one ends the process.
bool library_load(const char *soname, GError **error);

// Stands for a function that a header has declared: #define f LIBRARY_FUNCTION("libf.so.1", f)
#define LIBRARY_FUNCTION(soname, name)                                                                       \
    (__extension__({                                                                                         \
        static void *_Atomic library_address;                                                                \
        (__typeof__(name) *)library_find(&library_address, soname, #name);                                   \
    }))
void *library_find(void *_Atomic *known, const char *soname, const char *name);
