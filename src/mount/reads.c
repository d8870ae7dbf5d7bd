// Requests that change nothing.
#include "mount/request.h"

#include "base/clock.h"
#include "base/limits.h"
#include "mount/helper.h"
#include "mount/launch.h"
#include "mount/loop.h"
#include "mount/notifier.h"
#include "mount/replay.h"
#include "mount/warm.h"

// The notice that a request waits for may itself be waiting for a lock that the caller holds.
#define BARRIER_PATIENCE (50 * MILLISECOND)
// The most that the kernel takes. Reads that wait for a server count, and local ones must not queue behind
// them.
#define BACKGROUND_REQUESTS 65535

static void on_init(void *context, struct fuse_conn_info *connection) {
    Mount *mount = context;
    // O_TRUNC must come as SETATTR, since no open comes at all. Splicing would send bytes before they
    // are known to be right, and pages are dropped when we say so, not whenever an mtime moves.
    connection->want &=
        ~(unsigned)(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_READDIRPLUS_AUTO | FUSE_CAP_AUTO_INVAL_DATA |
                    FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_SPLICE_READ | FUSE_CAP_IOCTL_DIR);
    connection->want |= connection->capable & (FUSE_CAP_CACHE_SYMLINKS | FUSE_CAP_PARALLEL_DIROPS);
    connection->max_background = BACKGROUND_REQUESTS;
    connection->congestion_threshold = BACKGROUND_REQUESTS;
    mount->answers_open = mount->options->real_opens || !(connection->capable & FUSE_CAP_NO_OPEN_SUPPORT);
    mount->answers_opendir =
        mount->options->real_opens || !(connection->capable & FUSE_CAP_NO_OPENDIR_SUPPORT);
}

// Where invalidation cannot come ahead of the next request, that request waits for it. After a change
// through the mount the kernel asks for the directory's attributes before it looks inside again.
static bool pass_barrier(const Request *request, bool matters, Pace pace, GError **error) {
    Notifier *notifier = request->mount->notifier;
    if (!matters || notifier_wait(notifier, request->entry.barrier, 0)) return true;
    if (pace == PACE_QUICK) return fail_code(error, EWOULDBLOCK);
    notifier_wait(notifier, request->entry.barrier, BARRIER_PATIENCE);
    return true;
}

static bool look_up(Request *request, Pace pace, GError **error) {
    Mount *mount = request->mount;
    TreeEntry *entry = &request->entry;
    if (!entry->node && !tree_lookup(mount->tree, request->node, request->name, pace, entry, error))
        return false;
    if (!pass_barrier(request, !entry->cacheable, pace, error)) return false;
    if (!entry->node && replay_needs_name(mount->replay, request->node, request->name))
        entry->cacheable = false;
    launch_record(mount->launch, request->node, request->name,
                  &(ProfileStep){entry->node ? STEP_FOUND : STEP_MISSING});
    request_reply_entry(request->fuse, entry, NULL);
    return true;
}

static void on_lookup(fuse_req_t fuse, fuse_ino_t parent, const char *name) {
    Request request = request_new(fuse, parent, look_up);
    request.name = name;
    if (!replay_answer_lookup(request.mount->replay, fuse, request.node, name)) request_run(&request);
}

static void on_forget(fuse_req_t fuse, fuse_ino_t id, uint64_t lookups) {
    Mount *mount = fuse_req_userdata(fuse);
    tree_forget(mount->tree, mount_node(mount, id), lookups);
    loop_saw_forget(mount->loop);
    fuse_reply_none(fuse);
}

static bool get_attributes(Request *request, Pace pace, GError **error) {
    Mount *mount = request->mount;
    TreeEntry *entry = &request->entry;
    tree_stat(mount->tree, request->node, entry);
    if (!pass_barrier(request, mount->options->ignore_case || !entry->cacheable, pace, error)) return false;
    if (!warm_before_open(mount->warmer, entry, pace, error)) return false;
    replay_adjust_attributes(mount->replay, request->fuse, entry);
    request_reply_attributes(request->fuse, entry);
    return true;
}

static void on_getattr(fuse_req_t fuse, fuse_ino_t id, struct fuse_file_info *open G_GNUC_UNUSED) {
    Request request = request_new(fuse, id, get_attributes);
    request_run(&request);
}

static bool read_link(Request *request, Pace pace G_GNUC_UNUSED, GError **error) {
    g_autofree char *target = tree_read_link(request->mount->tree, request->node, error);
    if (target) fuse_reply_readlink(request->fuse, target);
    return target;
}

static void on_readlink(fuse_req_t fuse, fuse_ino_t id) {
    Request request = request_new(fuse, id, read_link);
    request_run(&request);
}

// ENOSYS tells the kernel never to ask again.
static void reply_open(fuse_req_t fuse, struct fuse_file_info *open, bool answers) {
    open->keep_cache = open->cache_readdir = true;
    if (answers)
        fuse_reply_open(fuse, open);
    else
        fuse_reply_err(fuse, ENOSYS);
}

static void on_open(fuse_req_t fuse, fuse_ino_t id G_GNUC_UNUSED, struct fuse_file_info *open) {
    reply_open(fuse, open, ((Mount *)fuse_req_userdata(fuse))->answers_open);
}

static void on_opendir(fuse_req_t fuse, fuse_ino_t id G_GNUC_UNUSED, struct fuse_file_info *open) {
    reply_open(fuse, open, ((Mount *)fuse_req_userdata(fuse))->answers_opendir);
}

static bool read_file(Request *request, Pace pace, GError **error) {
    Mount *mount = request->mount;
    g_autofree char *buffer = g_malloc(request->size);
    ssize_t got = tree_read(mount->tree, request->node, buffer, request->size, request->offset, pace, error);
    if (got < 0) return false;
    mount->counters.reads++;
    mount->counters.bytes_served += (uint64_t)got;
    fuse_reply_buf(request->fuse, buffer, (size_t)got);
    return true;
}

static void on_read(fuse_req_t fuse, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *open G_GNUC_UNUSED) {
    Request request = request_new(fuse, id, read_file);
    request.unfetched = true;
    request.size = size;
    request.offset = (uint64_t)offset;
    launch_record(request.mount->launch, request.node, NULL,
                  &(ProfileStep){STEP_READ, NULL, request.offset, size});
    if (!helper_made(request.mount->helper, CHANNEL_LAUNCH, fuse))
        warm_saw_read(request.mount->warmer, fuse, request.node, request.offset, size);
    request_run(&request);
}

typedef struct {
    const Request *request;
    WarmListing warm;
    char *buffer;
    size_t used;
    GPtrArray *sent; // nodes
} Listing;

static bool add_entry(void *context, const char *name, const TreeEntry *entry, uint64_t next) {
    Listing *listing = context;
    const Request *request = listing->request;
    size_t room = request->size - listing->used;
    struct fuse_entry_param param = request_entry_param(request->mount, entry);
    bool plus = request->flags;
    size_t size = plus ? fuse_add_direntry_plus(request->fuse, NULL, 0, name, NULL, 0)
                       : fuse_add_direntry(request->fuse, NULL, 0, name, NULL, 0);
    if (size > room) return false;
    off_t offset = (off_t)(next | listing->warm.offset_flag);
    if (!plus) {
        fuse_add_direntry(request->fuse, listing->buffer + listing->used, room, name, &entry->status, offset);
    } else {
        if (entry->node && warm_withholds_listed(&listing->warm, name, entry)) param.attr_timeout = 0;
        fuse_add_direntry_plus(request->fuse, listing->buffer + listing->used, room, name, &param, offset);
    }
    listing->used += size;
    if (entry->node) g_ptr_array_add(listing->sent, entry->node);
    return true;
}

static bool list_directory(Request *request, Pace pace G_GNUC_UNUSED, GError **error) {
    Mount *mount = request->mount;
    g_autofree char *buffer = g_malloc(request->size);
    g_autoptr(GPtrArray) sent = g_ptr_array_new();
    Listing listing = {request, .buffer = buffer, .sent = sent};
    uint64_t position =
        warm_begin_listing(mount->warmer, request->fuse, request->node, request->offset, &listing.warm);
    // After some entries an error must wait for the next request, which meets it again.
    bool listed = tree_list(mount->tree, request->node, position, add_entry, &listing, error) || listing.used;
    bool counted = listed && !fuse_reply_buf(request->fuse, buffer, listing.used) && request->flags;
    for (guint i = 0; !counted && i < sent->len; i++) tree_forget(mount->tree, sent->pdata[i], 1);
    return listed;
}

static void list(fuse_req_t fuse, fuse_ino_t id, size_t size, off_t offset, bool plus) {
    Request request = request_new(fuse, id, list_directory);
    request.size = size;
    request.offset = (uint64_t)offset;
    request.flags = plus;
    if (!offset) launch_record(request.mount->launch, request.node, NULL, &(ProfileStep){STEP_LIST});
    request_run(&request);
}

static void on_readdir(fuse_req_t fuse, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *open G_GNUC_UNUSED) {
    list(fuse, id, size, offset, false);
}

static void on_readdirplus(fuse_req_t fuse, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *open G_GNUC_UNUSED) {
    list(fuse, id, size, offset, true);
}

static bool get_statfs(Request *request, Pace pace G_GNUC_UNUSED, GError **error) {
    struct statvfs status;
    if (!tree_statfs(request->mount->tree, &status, error)) return false;
    fuse_reply_statfs(request->fuse, &status);
    return true;
}

static void on_statfs(fuse_req_t fuse, fuse_ino_t id) {
    Request request = request_new(fuse, id, get_statfs);
    request_run(&request);
}

void reads_register(struct fuse_lowlevel_ops *ops) {
    ops->init = on_init;
    ops->lookup = on_lookup;
    ops->forget = on_forget;
    ops->getattr = on_getattr;
    ops->readlink = on_readlink;
    ops->open = on_open;
    ops->opendir = on_opendir;
    ops->read = on_read;
    ops->readdir = on_readdir;
    ops->readdirplus = on_readdirplus;
    ops->statfs = on_statfs;
}
