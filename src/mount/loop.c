// A round trip costs far more in waking an idle processor than in work. So while requests keep coming
// the loop polls instead of sleeping, and for a program that makes one after another it hands over to
// the escort, a thread on that program's own processor.
#include "mount/loop.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/limits.h"
#include "mount/escort.h"
#include "mount/processors.h"
#include "mount/warm.h"

#include <linux/fuse.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#define POLL_TIME (50 * MICROSECOND)
// Requests further apart than this are not a stream.
#define STREAM_GAP (150 * MICROSECOND)
#define STREAK_GAP MILLISECOND
#define ROOM_CHECK_TIME (2 * MILLISECOND)
#define JOIN_TIME (2 * MILLISECOND)
#define MOST_POLLS_SKIPPED 256
// How long a change on disk can wait while requests keep coming.
#define DISK_CHECK_TIME (200 * MICROSECOND)
#define ESCORT_AFTER 16
// The kernel reads ahead in requests this large, and the program does not wait for those.
#define LARGE_TRANSFER (32 * KIB)
#define FORGETS_BEFORE_TRIM 4096
#define TRIM_DELAY (100 * MILLISECOND)

// Each thread that reads requests has one.
typedef struct {
    Loop *loop;
    struct fuse_buf buffer;
    int64_t last_request, next_disk_check;
    pid_t caller;
    unsigned streak; // of requests that `caller` waited for
} Reader;

struct Loop {
    Mount *mount;
    GThread *thread;
    Escort *escort;
    Reader main, escorting;
    int stop_fd, ended_fd;
    atomic_bool stopping;
    atomic_uint forgets;
    bool polls, in_stream, has_room;
    int64_t next_room_check, next_join;
    unsigned polls_to_skip, backoff;
};

static void note_caller(Reader *reader) {
    const struct fuse_in_header *header = reader->buffer.mem;
    bool large =
        reader->buffer.size > LARGE_TRANSFER ||
        (header->opcode == FUSE_READ && ((const struct fuse_read_in *)(header + 1))->size > LARGE_TRANSFER);
    if (!header->pid) return; // the kernel's own, such as FORGET
    reader->streak =
        reader->caller == (pid_t)header->pid ? (large ? reader->streak / 2 : reader->streak + 1) : 0;
    reader->caller = (pid_t)header->pid;
}

// Returns whether there was a request.
static bool serve_one(Reader *reader) {
    Mount *mount = reader->loop->mount;
    int size = fuse_session_receive_buf(mount->session, &reader->buffer);
    if (size <= 0) {
        if (size != -EAGAIN && size != -EINTR) reader->loop->stopping = true;
        return false;
    }
    mount->counters.requests++;
    note_caller(reader);
    int64_t now = clock_now();
    if (now >= reader->next_disk_check) {
        tree_poll(mount->tree);
        reader->next_disk_check = now + DISK_CHECK_TIME;
    }
    fuse_session_process_buf(mount->session, &reader->buffer);
    reader->last_request = clock_now();
    return true;
}

static bool serve_escorted(void *context, bool *served) {
    Reader *reader = context;
    *served = serve_one(reader);
    return !reader->loop->stopping && reader->streak >= ESCORT_AFTER / 8;
}

static bool has_room(Loop *loop) {
    if (loop->main.last_request >= loop->next_room_check) {
        loop->has_room = processors_suffice();
        loop->next_room_check = loop->main.last_request + ROOM_CHECK_TIME / (loop->has_room ? 1 : 4);
    }
    return loop->has_room;
}

// Polling and the escort spend processor time, which must be spare.
static bool may_spin(Loop *loop) {
    return loop->polls && !warm_is_busy(loop->mount->warmer) && has_room(loop);
}

// With no processor to spare, waking a program on another one means interrupting the work there.
static void join_caller(Loop *loop) {
    if (loop->main.last_request < loop->next_join) return;
    loop->next_join = loop->main.last_request + JOIN_TIME;
    processor_join(loop->main.caller);
}

static void hand_over(Loop *loop) {
    if (loop->polls && !has_room(loop)) join_caller(loop);
    if (!may_spin(loop) || !escort_is_ready(loop->escort)) return;
    loop->escorting.caller = loop->main.caller;
    loop->escorting.streak = loop->main.streak;
    escort_run(loop->escort, loop->main.caller);
    loop->main.streak = 0;
}

// Polling that finds nothing is wasted, or is keeping the caller off this processor, so it backs off.
static bool poll_for_request(Loop *loop) {
    if (!loop->in_stream || !may_spin(loop)) return false;
    if (loop->polls_to_skip) {
        loop->polls_to_skip--;
        return false;
    }
    for (int64_t deadline = clock_now() + POLL_TIME; !loop->stopping && clock_now() < deadline;) {
        if (!serve_one(&loop->main)) continue;
        loop->backoff /= 2;
        return true;
    }
    loop->polls_to_skip = loop->backoff;
    loop->backoff = MIN(loop->backoff * 2 + 1, MOST_POLLS_SKIPPED);
    return false;
}

static void sleep_until_needed(Loop *loop) {
    Mount *mount = loop->mount;
    int64_t due = tree_poll(mount->tree), now = clock_now();
    if (loop->forgets >= FORGETS_BEFORE_TRIM) {
        int64_t trim_at = loop->main.last_request + TRIM_DELAY;
        if (now >= trim_at) {
            loop->forgets = 0;
            malloc_trim(0);
        } else if (!due || trim_at < due) {
            due = trim_at;
        }
    }
    struct pollfd waits[] = {{fuse_session_fd(mount->session), POLLIN, 0},
                             {tree_watch_fd(mount->tree), POLLIN, 0},
                             {loop->stop_fd, POLLIN, 0}};
    struct timespec timeout = clock_to_timespec(MAX(due - now, 0));
    ppoll(waits, G_N_ELEMENTS(waits), due ? &timeout : NULL, NULL);
    int64_t woken = clock_now();
    // A change on disk goes before the request that may be about it.
    loop->main.next_disk_check = waits[1].revents ? 0 : woken + DISK_CHECK_TIME;
    loop->in_stream = waits[0].revents && woken - loop->main.last_request < STREAM_GAP;
    if (woken - loop->main.last_request > STREAK_GAP) loop->main.streak = 0;
}

static void *run(void *context) {
    Loop *loop = context;
    while (!loop->stopping) {
        if (!serve_one(&loop->main) && !poll_for_request(loop) && !loop->stopping) sleep_until_needed(loop);
        if (loop->main.streak >= ESCORT_AFTER) hand_over(loop);
    }
    eventfd_write(loop->ended_fd, 1);
    return NULL;
}

Loop *loop_start(Mount *mount, GError **error) {
    Loop *loop = g_new0(Loop, 1);
    loop->mount = mount;
    loop->main.loop = loop->escorting.loop = loop;
    cpu_set_t allowed;
    loop->polls = !mount->options->no_polling && !sched_getaffinity(0, sizeof allowed, &allowed) &&
                  CPU_COUNT(&allowed) > 1;
    loop->escort = escort_new(serve_escorted, &loop->escorting, fuse_session_fd(mount->session));
    loop->stop_fd = eventfd(0, EFD_CLOEXEC);
    loop->ended_fd = eventfd(0, EFD_CLOEXEC);
    mount->loop = loop;
    if (!serve_one(&loop->main) || fuse_session_exited(mount->session))
        return fail_null(error, EIO, "the kernel did not accept the mount");
    fcntl(fuse_session_fd(mount->session), F_SETFL, O_NONBLOCK);
    loop->thread = g_thread_new("requests", run, loop);
    return loop;
}

int loop_ended_fd(const Loop *loop) {
    return loop->ended_fd;
}

void loop_stop(Loop *loop) {
    loop->stopping = true;
    eventfd_write(loop->stop_fd, 1);
    if (loop->thread) g_thread_join(loop->thread);
    escort_free(loop->escort);
}

void loop_free(Loop *loop) {
    close(loop->stop_fd);
    close(loop->ended_fd);
    free(loop->main.buffer.mem);
    free(loop->escorting.buffer.mem);
    g_free(loop);
}

void loop_saw_forget(Loop *loop) {
    loop->forgets++;
}
