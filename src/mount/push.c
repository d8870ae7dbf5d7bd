#include "mount/push.h"

#include "base/limits.h"

// Small enough to stay in the processor's cache between our copy and the kernel's.
#define STEP (128 * KIB)

static bool store(Mount *mount, Node *file, void *bytes, size_t length, uint64_t offset) {
    if (!push_change_state(file, FILE_CLAIMED, FILE_STORING)) return false;
    struct fuse_bufvec data = FUSE_BUFVEC_INIT(length);
    data.buf[0].mem = bytes;
    fuse_ino_t id = mount_node_id(mount, file);
    bool stored = !fuse_lowlevel_notify_store(mount->session, id, (off_t)offset, &data, FUSE_BUF_NO_SPLICE);
    // A rename copies a file up without opening it, and the copy can then be edited directly.
    bool fixed = tree_is_fixed(mount->tree, file);
    if (!fixed) fuse_lowlevel_notify_inval_inode(mount->session, id, 0, 0);
    push_change_state(file, FILE_STORING, FILE_CLAIMED);
    mount->counters.bytes_warmed += length;
    return stored && fixed;
}

bool push_file(Mount *mount, Node *file, uint64_t length, Pace pace) {
    if (!push_change_state(file, FILE_WITHHELD, FILE_CLAIMED)) return false;
    g_autofree char *bytes = g_malloc(MIN(length, STEP));
    uint64_t done = 0;
    for (size_t step; done < length; done += step) {
        step = MIN(length - done, STEP);
        if (tree_read(mount->tree, file, bytes, step, done, pace, NULL) != (ssize_t)step ||
            !store(mount, file, bytes, step, done))
            break;
    }
    push_change_state(file, FILE_CLAIMED, done ? FILE_PUSHED : FILE_WITHHELD);
    return done;
}

void push_expose(Node *file) {
    for (FileState state; (state = push_state(file)) < FILE_EXPOSED;) {
        if (state == FILE_STORING)
            g_usleep(10); // nobody has the file open, so the store waits for no request
        else
            push_change_state(file, state,
                              state == FILE_CLAIMED || state == FILE_PUSHED ? FILE_STARTED : FILE_EXPOSED);
    }
}
