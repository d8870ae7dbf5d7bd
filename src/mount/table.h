// The bundlefs mounts that this process can see. Nothing here waits for a daemon, unless it says so.
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define MOUNT_SUBTYPE "bundlefs"

typedef struct {
    char *mountpoint;
    char *root; // the clean path in the tree that shows there; not "" for a bind mount of a part
    char *source;
    dev_t device;
    uid_t owner;
} MountRecord;

void mount_record_free(MountRecord *record);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MountRecord, mount_record_free)

// Of MountRecord, oldest first.
GPtrArray *table_list(void);
// The mount that holds an absolute, resolved path, or NULL. Sets `inner`, if given, to the path in its tree.
MountRecord *table_find(const char *path, char **inner);
// Whether another filesystem has been mounted over it.
bool table_is_covered(const MountRecord *record);
// Asks the daemon.
bool table_is_dead(const MountRecord *record);
// Unmounts, through fusermount3 where the process may not. With `lazy`, even while it is in use.
bool table_unmount(const char *mountpoint, bool lazy, GError **error);
// "name (pid)" of the processes that have something open in the mount, as far as they can be seen.
char *table_describe_users(const MountRecord *record);
