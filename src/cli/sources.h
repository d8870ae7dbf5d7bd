// From SOURCE arguments and their options to layers and a tree.
#pragma once

#include "cli/command.h"

extern const Option source_options[];

// Checks the options, and turns them into what the core takes. The results point into the invocation.
bool sources_configure(const Invocation *invocation, StoreOptions *store, BundleOptions *bundle,
                       GError **error);
// LayerSpecs for the first `count` arguments.
GArray *sources_parse(const Invocation *invocation, int count, GError **error);

typedef struct {
    Store *store;
    GPtrArray *stack;
    Tree *tree;
} Sources;

// Merges the first `count` arguments. With `rescan`, nothing is taken from the disk cache.
bool sources_open(Sources *sources, const Invocation *invocation, int count, bool rescan, GError **error);
void sources_clear(Sources *sources);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Sources, sources_clear)
