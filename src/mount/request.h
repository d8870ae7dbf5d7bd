// A request is first tried where it arrives, at PACE_QUICK. If it would have to wait, a worker takes it;
// and if that would have to wait for a server, another.
#pragma once

#include "mount/internal.h"

typedef struct Request Request;

// Replies and returns true, or fails and leaves the reply to its caller.
typedef bool (*RequestHandler)(Request *request, Pace pace, GError **error);

struct Request {
    fuse_req_t fuse;
    Mount *mount;
    RequestHandler handle;
    bool edits;
    bool unfetched; // a read whose range no worker has downloaded yet
    Node *node, *other;
    const char *name, *other_name;
    const void *data;
    uint64_t size, offset;
    int flags;
    TreeNewFile file;
    TreeAttributes attributes;
    TreeEntry entry; // an answer that is waiting for its barrier
    struct fuse_file_info open;
};

static inline Request request_new(fuse_req_t fuse, fuse_ino_t id, RequestHandler handle) {
    Mount *mount = fuse_req_userdata(fuse);
    return (Request){.fuse = fuse, .mount = mount, .handle = handle, .node = mount_node(mount, id)};
}

void request_start_workers(Mount *mount);
void request_stop_workers(Mount *mount);
void request_run(Request *request);

struct fuse_entry_param request_entry_param(const Mount *mount, const TreeEntry *entry);
// These give the lookup back if the kernel no longer wants the reply. `open` is for a CREATE, or NULL.
void request_reply_entry(fuse_req_t fuse, const TreeEntry *entry, const struct fuse_file_info *open);
void request_reply_attributes(fuse_req_t fuse, const TreeEntry *entry);

// The handlers, from reads.c and edits.c.
void reads_register(struct fuse_lowlevel_ops *ops);
void edits_register(struct fuse_lowlevel_ops *ops);
