// The way to a source through symbolic links, which a deployment may point elsewhere.
#pragma once

#include "base/error.h"

// Called for each link on a path, in the order in which the kernel meets them. Returns whether to go on.
typedef bool (*LinkVisitor)(void *context, const char *link, uid_t owner);
// Returns where an absolute path leads, whether or not anything is there; NULL if the visitor stops, or for a
// loop.
char *route_walk(const char *path, LinkVisitor visit, void *context);

typedef struct {
    char *path;  // NULL if there is no link to follow
    uid_t owner; // may make links on the way, as root and this user may
} Route;

Route route_new(const char *path);
// Where the route leads now. A last link that leads to a file is left as it is, as in a LayerSpec.
char *route_locate(const Route *route, GError **error);
