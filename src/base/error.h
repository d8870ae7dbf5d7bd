// The one error convention: a GError whose code is an errno, for FUSE, and whose message is a sentence,
// for people. Each function returns its failure value, so that a caller can write `return fail(...)`.
#pragma once

#include <errno.h>
#include <glib.h>
#include <stdbool.h>

GQuark error_domain(void);
void error_set(GError **error, int code, const char *format, ...) G_GNUC_PRINTF(3, 4);
void error_set_from_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_null(...) (error_set(__VA_ARGS__), NULL)
// Takes the code from errno and appends its text.
#define fail_errno(...) (error_set_from_errno(__VA_ARGS__), false)
#define fail_errno_null(...) (error_set_from_errno(__VA_ARGS__), NULL)
// Puts context before the message of an error that is already set.
#define fail_within(...) (g_prefix_error(__VA_ARGS__), false)
#define fail_within_null(...) (g_prefix_error(__VA_ARGS__), NULL)

// An error that its errno describes in full.
static inline bool fail_code(GError **error, int code) {
    g_set_error_literal(error, error_domain(), code, g_strerror(code));
    return false;
}

// EIO for errors that come from another library's domain.
int error_code(const GError *error);

// Whether a call may wait for a disk, a network or a long decode.
typedef enum {
    PACE_QUICK, // fails with EWOULDBLOCK instead, having done nothing that cannot be repeated
    PACE_DISK,  // may wait for a disk or a decode, but fails in the same way rather than wait for a download
    PACE_GUESS, // the same, for bytes that nobody has asked for, which must not lead to a download either
    PACE_WAIT,
} Pace;
