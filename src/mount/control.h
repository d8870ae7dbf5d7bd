// The daemon's control socket. Only the mounting user and root are served, each on a thread.
#pragma once

#include "mount/internal.h"

Control *control_start(Mount *mount, GError **error);
// Ends every connection. Requests must still be answered meanwhile.
void control_stop(Control *control);
void control_free(Control *control);
// Passes an event to the connections that watch. `control` may be NULL.
void control_announce(Control *control, const Event *event);

// Between control.c and commands.c.

typedef struct Connection Connection;
// Fails once the client has gone.
bool connection_send_row(Connection *connection, const char *const *fields, GError **error);
// Sends events as rows until the client leaves or the mount ends.
bool connection_watch(Connection *connection, GError **error);
bool commands_run(Mount *mount, Connection *connection, char **request, GError **error);
