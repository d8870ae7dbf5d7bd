// Messages on a mount's control socket. Each is a length and then strings, so that paths need not be UTF-8.
// A request is a command and its arguments. The reply is any number of "row" messages, and then either
// "ok" or "error", an errno and a sentence.
#pragma once

#include "base/error.h"

#include <sys/socket.h>
#include <sys/un.h>

// An abstract address, which vanishes with the daemon and needs no writable directory.
socklen_t wire_address(dev_t device, struct sockaddr_un *address);
bool wire_send(int fd, const char *const *fields);
// NULL at the end of the stream, and for a malformed message.
char **wire_receive(int fd);
