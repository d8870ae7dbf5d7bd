// The sources of a running mount. Watches their files, and swaps a replaced bundle in whole.
// Calls are thread-safe, and take turns.
#pragma once

#include "mount/internal.h"

#include <jansson.h>

// Opens every source, and the loose directory.
Stack *stack_open(Mount *mount, GError **error);
GPtrArray *stack_layers(Stack *stack);
// Once the tree exists.
void stack_start_watching(Stack *stack);
void stack_stop_watching(Stack *stack);
void stack_free(Stack *stack);

// These return when the change is visible.
bool stack_add(Stack *stack, const LayerSpec *spec, GError **error);
bool stack_remove(Stack *stack, const LayerSpec *spec, GError **error);
bool stack_refresh(Stack *stack, GError **error);

// An array with an object for each layer, lowest first. Does not wait for a swap.
json_t *stack_describe(Stack *stack);
