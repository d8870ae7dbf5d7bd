// Turns the tree's events into inotify events on the mount. FUSE has no call for that, so the helper does
// the like of each change through the mount. It gets a view of its own, in which a new name is still
// absent and a dead one still present, and nothing that it does reaches the tree.
#pragma once

#include "mount/internal.h"

Replay *replay_new(Mount *mount);
// Requests must still be answered meanwhile.
void replay_stop(Replay *replay);
void replay_free(Replay *replay);
// Takes the event over. It goes to the control socket's watchers too.
void replay_submit(Replay *replay, Event *event);

bool replay_is_from_helper(const Replay *replay, fuse_req_t fuse);
// Each of these replies, and returns true, if the request is the helper's to answer.
bool replay_answer_lookup(Replay *replay, fuse_req_t fuse, Node *parent, const char *name);
bool replay_answer_create(Replay *replay, fuse_req_t fuse, Node *parent, const char *name, mode_t type);
bool replay_answer_delete(Replay *replay, fuse_req_t fuse);
void replay_adjust_attributes(const Replay *replay, fuse_req_t fuse, TreeEntry *entry);
// Whether the helper is about to look for this name, so that a miss on it must not be cached.
bool replay_needs_name(Replay *replay, const Node *parent, const char *name);
