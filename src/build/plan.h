// Which files go into which bundle.
#pragma once

#include "build/inventory.h"
#include "build/memo.h"
#include "bundle/manifest.h"

// The files of one bundle.
struct Group {
    char *label, *locale;
    Delivery delivery;
    bool encrypted;
    bool named_after_file;
    GPtrArray *files;     // of Asset, in the order of their data
    uint64_t size;        // of the files
    uint64_t stored_size; // once it is written
};

typedef struct {
    Inventory *inventory;
    GPtrArray *groups; // sorted
    bool encrypted;    // some included file or folder is
    unsigned broken_references;
} Plan;

typedef struct {
    const char *const *own_files; // as for inventory_take
    size_t own_count;
    Memo *memo;
    GHashTable *order; // from profile_load_order, or NULL
    unsigned threads;
} PlanOptions;

// Logs what is odd about the rules or the files.
Plan *plan_new(const Rules *rules, const PlanOptions *options, GError **error);
void plan_free(Plan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Plan, plan_free)
