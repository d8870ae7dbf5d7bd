#include "base/error.h"

GQuark error_domain(void) {
    return g_quark_from_static_string("bundlefs");
}

void error_set(GError **error, int code, const char *format, ...) {
    if (!error) return;
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(error_domain(), code, format, arguments));
    va_end(arguments);
}

void error_set_from_errno(GError **error, const char *format, ...) {
    int code = errno;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *step = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    error_set(error, code, "%s: %s", step, g_strerror(code));
}

int error_code(const GError *error) {
    return error->domain == error_domain() ? error->code : EIO;
}
