#include "mount/processors.h"

#include "base/io.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#define PROCESSOR_FIELD 39 // of /proc/PID/stat

static bool read_text(const char *path, char *text, size_t size) {
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
    text[MAX(length, 0)] = 0;
    return length > 0;
}

// Counting from the space at `text`, or its start.
static long number_in_field(const char *text, int skipped) {
    while (text && skipped--) text = strchr(text + 1, ' ');
    return text ? strtol(text, NULL, 10) : -1;
}

long processor_of(pid_t thread, bool *running) {
    char path[64], text[1024];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", thread, thread);
    const char *name_end = read_text(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    *running = name_end && g_str_has_prefix(name_end, ") R");
    return number_in_field(name_end, PROCESSOR_FIELD - 2);
}

bool processors_suffice(void) {
    char text[128];
    return read_text("/proc/loadavg", text, sizeof text) &&
           number_in_field(text, 3) <= sysconf(_SC_NPROCESSORS_ONLN);
}

void processor_join(pid_t thread) {
    long processor = processor_of(thread, &(bool){0});
    cpu_set_t allowed, only;
    if (processor < 0 || processor == sched_getcpu() || sched_getaffinity(0, sizeof allowed, &allowed) ||
        !CPU_ISSET((size_t)processor, &allowed))
        return;
    CPU_ZERO(&only);
    CPU_SET((size_t)processor, &only);
    if (!sched_setaffinity(0, sizeof only, &only)) sched_setaffinity(0, sizeof allowed, &allowed);
}
