// A command's side of the control socket.
#pragma once

#include "mount/table.h"

// The mount that holds a path as the user typed it. A symbolic link in last place is not followed, unless
// it leads to a mount point. Sets `inner`, if given, to the path in the mount's tree.
MountRecord *client_find(const char *path, char **inner, GError **error);
// The same, but the path must be the mount point itself.
MountRecord *client_find_mountpoint(const char *path, GError **error);

// A connection to the mount's daemon, whose process id goes to `pid` if that is given.
int client_connect(const MountRecord *record, pid_t *pid, GError **error);
// `row`, which may be NULL, gets each row of the reply.
typedef void (*RowHandler)(void *context, char **fields);
bool client_call(const MountRecord *record, const char *const *request, RowHandler row, void *context,
                 GError **error);
