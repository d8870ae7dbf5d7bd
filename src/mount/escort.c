#include "mount/escort.h"

#include "base/clock.h"
#include "mount/processors.h"

#include <glib.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#define IDLE_TIME (200 * MICROSECOND)
#define WATCH_TIME (1 * MILLISECOND)
// Watches without a request, after which the program is taken to be busy with other things.
#define MOST_EMPTY_WATCHES 4
// Requests that a run must serve to have paid for itself.
#define WORTH_A_HANDOVER 16
#define WORTH_A_STALL 256
#define SHORTEST_REST (1 * MILLISECOND)
#define LONGEST_REST (1 * SECOND)

struct Escort {
    EscortServe serve;
    void *context;
    int requests_fd;
    GThread *thread;
    cpu_set_t allowed;
    int64_t rest, rested_at;
    atomic_bool wanted;
    atomic_uint served;

    GMutex lock; // guards the rest
    GCond changed;
    pid_t id; // 0 before it starts, and -1 if it may not lower its priority
    bool running, stopping;
};

static void serve_until_idle(Escort *escort) {
    bool served;
    for (int64_t last = clock_now(); escort->wanted && escort->serve(escort->context, &served);) {
        if (served) {
            escort->served++;
            last = clock_now();
        } else if (clock_now() - last > IDLE_TIME) {
            return;
        } else {
            sched_yield(); // a program in another scheduling group does not preempt us
        }
    }
}

static void *run(void *context) {
    Escort *escort = context;
    pid_t id = sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) ? -1 : gettid();
    g_mutex_lock(&escort->lock);
    escort->id = id;
    while (!escort->stopping) {
        if (!escort->running) {
            g_cond_wait(&escort->changed, &escort->lock);
            continue;
        }
        g_mutex_unlock(&escort->lock);
        serve_until_idle(escort);
        g_mutex_lock(&escort->lock);
        escort->running = false;
        g_cond_broadcast(&escort->changed);
    }
    g_mutex_unlock(&escort->lock);
    return NULL;
}

Escort *escort_new(EscortServe serve, void *context, int requests_fd) {
    Escort *escort = g_new0(Escort, 1);
    escort->serve = serve;
    escort->context = context;
    escort->requests_fd = requests_fd;
    sched_getaffinity(0, sizeof escort->allowed, &escort->allowed);
    return escort;
}

void escort_free(Escort *escort) {
    g_mutex_lock(&escort->lock);
    escort->stopping = true;
    g_cond_broadcast(&escort->changed);
    g_mutex_unlock(&escort->lock);
    if (escort->thread) g_thread_join(escort->thread);
    g_free(escort);
}

bool escort_is_ready(Escort *escort) {
    if (clock_now() < escort->rested_at) return false;
    if (!escort->thread) escort->thread = g_thread_new("escort", run, escort);
    if (!g_mutex_trylock(&escort->lock)) return false;
    bool ready = escort->id > 0 && !escort->running;
    g_mutex_unlock(&escort->lock);
    return ready;
}

static bool follow(Escort *escort, long processor, long *current) {
    if (processor < 0 || processor >= CPU_SETSIZE || !CPU_ISSET((size_t)processor, &escort->allowed))
        return false;
    if (processor == *current) return true;
    cpu_set_t only, others;
    CPU_ZERO(&only);
    CPU_SET((size_t)processor, &only);
    CPU_XOR(&others, &escort->allowed, &only);
    *current = processor;
    return !sched_setaffinity(0, sizeof others, &others) &&
           !sched_setaffinity(escort->id, sizeof only, &only);
}

// Returns whether the escort is still at work after one watch.
static bool watch(Escort *escort, bool start) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&escort->lock);
    if (start) {
        escort->running = true;
        g_cond_broadcast(&escort->changed);
    }
    int64_t deadline = (clock_now() + WATCH_TIME) / MICROSECOND;
    while (escort->running && g_cond_wait_until(&escort->changed, &escort->lock, deadline)) continue;
    return escort->running;
}

void escort_run(Escort *escort, pid_t thread) {
    bool running, someone_waits = false;
    long pinned = -1, processor = processor_of(thread, &running);
    escort->served = 0;
    escort->wanted = true;
    for (unsigned watches = 0, before = 0, empty = 0;
         escort->wanted && follow(escort, processor, &pinned) && watch(escort, !watches++);) {
        processor = processor_of(thread, &running);
        empty = escort->served == before ? empty + 1 : 0;
        before = escort->served;
        someone_waits = empty && (!running || poll(&(struct pollfd){escort->requests_fd, POLLIN, 0}, 1, 0));
        if (someone_waits || empty > MOST_EMPTY_WATCHES) break;
    }
    escort->wanted = false;
    // It may have been preempted in the middle of a request, which it must be free to finish elsewhere.
    sched_setaffinity(escort->id, sizeof escort->allowed, &escort->allowed);
    sched_setaffinity(0, sizeof escort->allowed, &escort->allowed);
    escort->rest = escort->served >= (someone_waits ? WORTH_A_STALL : WORTH_A_HANDOVER)
                       ? 0
                       : CLAMP(escort->rest * 2, SHORTEST_REST, LONGEST_REST);
    escort->rested_at = clock_now() + escort->rest;
}
