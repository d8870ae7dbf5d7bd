// The bundlefs mounts that this process can see. Nothing here waits for a daemon, unless it says so.
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define MOUNT_SUBTYPE "bundlefs"
#define TABLE_THREAD_NAME_SIZE 16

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
// Whether a mount made at such a path, on any filesystem, would show in other namespaces.
bool table_is_shared(const char *path);
// Whether another filesystem has been mounted over it.
bool table_is_covered(const MountRecord *record);
// The name for a thread that may outlive its killed daemon, by which the calls below know the mount for dead.
void table_name_last_thread(char name[TABLE_THREAD_NAME_SIZE], const char *mountpoint);
// Asks the daemon.
bool table_is_dead(const MountRecord *record);
// Unmounts, through fusermount3 where the process may not. With `lazy`, even while it is in use;
// that also frees the programs that wait for a dead daemon.
bool table_unmount(const char *mountpoint, bool lazy, GError **error);
// "name (pid)" of the processes that have something open in the mount, as far as they can be seen.
char *table_describe_users(const MountRecord *record);
