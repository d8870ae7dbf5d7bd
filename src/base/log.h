// Messages for people: to stderr, or to the system log once a daemon has left its terminal.
#pragma once

#include <glib.h>
#include <syslog.h>

// `priority` is a syslog priority. Control characters in the message are escaped.
void log_write(int priority, const char *format, ...) G_GNUC_PRINTF(2, 3);
// Both are called before any thread starts, or by the only thread that logs.
void log_set_threshold(int priority);
void log_to_syslog(void);

#define log_error(...) log_write(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_WARNING, __VA_ARGS__)
#define log_note(...) log_write(LOG_NOTICE, __VA_ARGS__)
#define log_debug(...) log_write(LOG_DEBUG, __VA_ARGS__)
