// A second process that uses the mount on the daemon's behalf: to raise inotify events, and to make the
// kernel cache names ahead of a reader. A thread that did so would leave a killed daemon stuck, waiting
// for its own answer. It has three channels, each served by a thread that the daemon knows by its id.
#pragma once

#include "mount/internal.h"

// The directory through which the helper reaches nodes that have no name. Only the helper can see it.
#define HELPER_DIRECTORY ".wh..wh.helper"
// A listing from an offset with this bit is the warmer's first pass, which the kernel does not cache.
#define HELPER_FIRST_PASS ((uint64_t)1 << 30)
// The most bytes of names in one task.
#define HELPER_NAMES_SIZE 16384

typedef enum { CHANNEL_REPLAY, CHANNEL_WARM, CHANNEL_LAUNCH, CHANNEL_COUNT } Channel;

typedef enum {
    TASK_CREATE,     // raises CREATE for a name of some type
    TASK_DELETE,     // DELETE
    TASK_MODIFY,     // MODIFY and CLOSE_WRITE
    TASK_TOUCH,      // ATTRIB
    TASK_SYNC,       // writes the mount's dirty pages
    TASK_LIST,       // lists the directory from `number`
    TASK_READ_AHEAD, // asks for the first `number` bytes of each name
    TASK_REHEARSE,   // takes a profile's steps; each name is "KIND OFFSET LENGTH PATH", in numbers
} TaskKind;

typedef struct {
    TaskKind kind;
    mode_t type;
    uint64_t number; // on CHANNEL_REPLAY, whether the mount is read-only
    const char *directory;
    const char *names; // each with its terminator
    size_t names_size;
    size_t count; // a listing stops after this many entries, unless it is 0
} Task;

// Before any thread starts, and before /dev/fuse is opened.
Helper *helper_start(const char *mountpoint);
void helper_stop(Helper *helper);
void helper_free(Helper *helper);
bool helper_is_alive(const Helper *helper);
bool helper_made(const Helper *helper, Channel channel, fuse_req_t fuse);

// Tasks on a channel end in order. Both fail once the helper is dead; one that hangs is killed.
bool helper_send(Helper *helper, Channel channel, const Task *task);
bool helper_await(Helper *helper, Channel channel);

// Until the flag is set, no wait counts as a hang: a long copy-up may hold the lock of a task's directory.
void helper_bear_with(Helper *helper, const atomic_bool *ending);

// Lends it the connection, on which it fails all requests should the daemon be killed.
void helper_guard(Helper *helper, int fuse_fd);

// Between helper.c and helper_process.c.

typedef struct {
    uint32_t kind, type;
    uint64_t number, count;
} TaskHeader; // followed by the directory and the names

_Noreturn void helper_process_run(const char *mountpoint, const int channels[CHANNEL_COUNT], int guard);
