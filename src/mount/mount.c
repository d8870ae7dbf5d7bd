#include "mount/internal.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/limits.h"
#include "mount/control.h"
#include "mount/helper.h"
#include "mount/launch.h"
#include "mount/loop.h"
#include "mount/notifier.h"
#include "mount/replay.h"
#include "mount/request.h"
#include "mount/session.h"
#include "mount/stack.h"
#include "mount/warm.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

static uint64_t on_notice(void *context, const Notice *notice) {
    return notifier_send(((Mount *)context)->notifier, notice);
}

static void on_event(void *context, Event *event) {
    replay_submit(((Mount *)context)->replay, event);
}

static bool open_tree(Mount *mount, GError **error) {
    const MountOptions *options = mount->options;
    if (!(mount->launch = launch_new(mount, error)) || !(mount->stack = stack_open(mount, error)))
        return false;
    g_autoptr(GPtrArray) layers = stack_layers(mount->stack);
    mount->listener = (TreeListener){on_notice, on_event, mount};
    mount->tree =
        tree_new(mount->store, layers,
                 &(TreeOptions){options->ignore_case, options->template_dirs, &mount->listener}, error);
    if (!mount->tree) return false;
    mount->replay = replay_new(mount);
    mount->warmer = warm_new(mount);
    return true;
}

static sigset_t ending_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    return signals;
}

// Threads that libraries started earlier do not block the signals, and must not end the process.
static void pass_to_main_thread(int signal) {
    int saved = errno;
    tgkill(getpid(), getpid(), signal);
    errno = saved;
}

static void hold_ending_signals(void) {
    sigset_t signals = ending_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    for (int signal = 1; signal < SIGRTMIN; signal++)
        if (sigismember(&signals, signal))
            sigaction(signal, &(struct sigaction){.sa_handler = pass_to_main_thread, .sa_flags = SA_RESTART},
                      NULL);
}

// Returns whether it was a signal, in which case the mount is still there.
static bool wait_for_end(const Mount *mount) {
    sigset_t signals = ending_signals();
    g_auto(Fd) signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    struct pollfd waits[] = {{loop_ended_fd(mount->loop), POLLIN, 0}, {signal_fd, POLLIN, 0}};
    TEMP_FAILURE_RETRY(poll(waits, G_N_ELEMENTS(waits), -1));
    return !waits[0].revents;
}

// Whatever may be waiting for a request stops before the loop that answers them.
static bool serve(Mount *mount, GError **error) {
    notifier_start(mount->notifier);
    request_start_workers(mount);
    bool controlled = !mount->device || (mount->control = control_start(mount, error));
    bool started = controlled && loop_start(mount, error), signalled = false;
    if (mount->options->inherited_fd) helper_stop(mount->helper); // no path of ours leads to the mount
    if (started) {
        launch_start(mount->launch);
        (void)!chdir("/");
        mount->options->ready(mount->options->ready_context);
        stack_start_watching(mount->stack);
        signalled = wait_for_end(mount);
    }
    mount->ending = true;
    launch_stop(mount->launch);
    if (mount->control) control_stop(mount->control);
    if (started) stack_stop_watching(mount->stack);
    warm_stop(mount->warmer);
    replay_stop(mount->replay);
    if (signalled && helper_send(mount->helper, CHANNEL_REPLAY, &(Task){TASK_SYNC, .directory = ""}))
        helper_await(mount->helper, CHANNEL_REPLAY);
    http_stop(mount->store->http); // not before the sync, which may have to copy a file up
    helper_stop(mount->helper);
    notifier_stop(mount->notifier);
    if (mount->loop) loop_stop(mount->loop);
    request_stop_workers(mount);
    return started;
}

static void mount_clear(Mount *mount) {
    if (mount->session) session_unmount(mount);
    g_clear_pointer(&mount->helper, helper_free);
    g_clear_pointer(&mount->control, control_free);
    g_clear_pointer(&mount->launch, launch_free);
    g_clear_pointer(&mount->loop, loop_free);
    g_clear_pointer(&mount->warmer, warm_free);
    g_clear_pointer(&mount->replay, replay_free);
    g_clear_pointer(&mount->tree, tree_free);
    g_clear_pointer(&mount->stack, stack_free);
    g_clear_pointer(&mount->notifier, notifier_free);
    g_clear_pointer(&mount->store, store_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Mount, mount_clear)

bool mount_serve(const MountOptions *options, GError **error) {
    if (!options->inherited_fd && !session_prepare(options->mountpoint, error)) return false;
    // One heap, which gives memory back, and from which reply buffers come without a system call.
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, (int)(MIB + MIB / 2));
    mallopt(M_TRIM_THRESHOLD, (int)(2 * MIB));
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    g_auto(Mount) mount = {
        .options = options, .started = clock_now(), .helper = helper_start(options->mountpoint)};
    mount.store = store_new(&options->store);
    mount.notifier = notifier_new(&mount);
    fd_pool_preallocate(mount.store->fds);
    if (!open_tree(&mount, error)) return false;
    mount.store->progress = PROGRESS_NONE;
    malloc_trim(0);
    umask(0); // the kernel has applied the caller's

    // Until here a signal simply ends the process, which leaves nothing behind.
    hold_ending_signals();
    return session_mount(&mount, error) && serve(&mount, error);
}
