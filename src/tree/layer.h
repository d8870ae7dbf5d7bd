// One source of files in a stack: a bundle, a read-only directory, or the loose directory.
// Layers never change and are reference-counted, so several trees may share one.
#pragma once

#include "bundle/bundle.h"

typedef struct {
    char *location; // an absolute path, or a URL without its secrets
    char *prefix;   // the clean path under which it appears
    Bundle *bundle; // NULL for a directory
    int root_fd;    // of a directory
    bool loose;
} Layer;

typedef struct {
    char *location; // an absolute path, or a URL as it was given, which must not be shown
    char *prefix;
    char *given; // the path made absolute, with its links still in it; NULL for a URL
} LayerSpec;

// Reads SOURCE or DIR=SOURCE, as a user gives it.
bool layer_spec_parse(LayerSpec *spec, const char *text, GError **error);
// The location, fit to be shown.
char *layer_spec_label(const LayerSpec *spec);
void layer_spec_clear(LayerSpec *spec);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LayerSpec, layer_spec_clear)

// An array that owns its layers, lowest first.
GPtrArray *layer_stack_new(void);
GPtrArray *layer_stack_without_loose(const GPtrArray *stack);
// Adds a source on top. A directory whose components are stripped adds a layer for each that remains.
bool layer_stack_open(GPtrArray *stack, Store *store, const LayerSpec *spec, const BundleOptions *options,
                      GError **error);
// Creates the directory if need be, and locks it for as long as the layer lives.
Layer *layer_open_loose(const char *path, GError **error);

const char *layer_kind(const Layer *layer);
Layer *layer_ref(Layer *layer);
void layer_unref(Layer *layer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Layer, layer_unref)
