// What a program asked of a mount, in order. docs/remote.md describes the format.
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef enum { STEP_FOUND, STEP_MISSING, STEP_LIST, STEP_READ, STEP_KINDS } StepKind;

typedef struct {
    StepKind kind;
    char *path;              // clean
    uint64_t offset, length; // of a read
} ProfileStep;

// An array of ProfileStep.
GArray *profile_load(const char *path, GError **error);
// Maps the path of each file that was read to its place in the order of first reads, counting from 1
// (GUINT_TO_POINTER).
GHashTable *profile_load_order(const char *path, GError **error);

// Writes each new step at once, so the file is a whole profile whenever the mount ends.
typedef struct ProfileWriter ProfileWriter;

ProfileWriter *profile_writer_new(const char *path, GError **error);
// Thread-safe. A step that was written before is dropped.
void profile_writer_add(ProfileWriter *writer, const ProfileStep *step);
void profile_writer_free(ProfileWriter *writer);
