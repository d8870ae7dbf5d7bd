#include "base/log.h"

#include "base/text.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

// Where messages go is a property of the process.
static atomic_int threshold = LOG_NOTICE;
static atomic_bool detached;

void log_set_threshold(int priority) {
    threshold = priority;
}

void log_to_syslog(void) {
    openlog("bundlefs", LOG_PID, LOG_DAEMON);
    detached = true;
}

void log_write(int priority, const char *format, ...) {
    if (priority > threshold) return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *line = text_printable(message);
    if (detached)
        syslog(priority, "%s", line);
    else if (g_log_writer_is_journald(STDERR_FILENO))
        fprintf(stderr, "<%d>%s\n", priority, line);
    else
        fprintf(stderr, "bundlefs: %s%s\n", priority == LOG_WARNING ? "warning: " : "", line);
}
