// Reading all of a file or a pipe into memory, up to a limit.
#pragma once

#include "base/error.h"

#include <fcntl.h>
#include <stdint.h>

GString *whole_stream(int fd, uint64_t limit, GError **error);
GString *whole_file(int dir_fd, const char *path, uint64_t limit, GError **error);
// Drops a byte-order mark, and converts the text if the mark says UTF-16. Other bytes stay as they are.
void whole_to_utf8(GString *text);
