// GLib synchronises with futexes and atomics that ThreadSanitizer cannot see. The thread-sanitized build
// links these wrappers, which tell it the order that each call guarantees.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker and the sanitizer choose these names
#include <glib.h>

void __tsan_acquire(void *address);
void __tsan_release(void *address);
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

// For a call that allocates memory which only GLib writes to, under a lock of its own.
#define UNSEEN(call)                                                                                         \
    ({                                                                                                       \
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);                                                       \
        __auto_type result = (call);                                                                         \
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);                                                         \
        result;                                                                                              \
    })

// The notifier has descriptors of its own, so a log that it opened is no log to another thread.
// The helper process ends without joining its threads.
const char *__tsan_default_options(void) {
    return "halt_on_error=1:report_thread_leaks=0";
}

#define WRAP(result, name, ...)                                                                              \
    result __real_##name(__VA_ARGS__);                                                                       \
    result __wrap_##name(__VA_ARGS__)

WRAP(void, g_mutex_lock, GMutex *mutex) {
    __real_g_mutex_lock(mutex);
    __tsan_acquire(mutex);
}

WRAP(gboolean, g_mutex_trylock, GMutex *mutex) {
    gboolean locked = __real_g_mutex_trylock(mutex);
    if (locked) __tsan_acquire(mutex);
    return locked;
}

WRAP(void, g_mutex_unlock, GMutex *mutex) {
    __tsan_release(mutex);
    __real_g_mutex_unlock(mutex);
}

WRAP(void, g_cond_wait, GCond *condition, GMutex *mutex) {
    __tsan_release(mutex);
    __real_g_cond_wait(condition, mutex);
    __tsan_acquire(mutex);
}

WRAP(gboolean, g_cond_wait_until, GCond *condition, GMutex *mutex, gint64 deadline) {
    __tsan_release(mutex);
    gboolean signalled = __real_g_cond_wait_until(condition, mutex, deadline);
    __tsan_acquire(mutex);
    return signalled;
}

WRAP(const char *, g_strerror, int code) {
    return UNSEEN(__real_g_strerror(code));
}

static _Thread_local GDestroyNotify clear_box;

static void clear_after_other_owners(void *box) {
    __tsan_acquire(box);
    if (clear_box) clear_box(box);
}

WRAP(void, g_atomic_rc_box_release_full, void *box, GDestroyNotify clear) {
    __tsan_release(box);
    clear_box = clear;
    __real_g_atomic_rc_box_release_full(box, clear_after_other_owners);
}

// A pool's items are ordered after whoever pushed them, and before whoever waits for the pool to end.
typedef struct {
    GFunc run;
    void *context;
} Work;

static void run_item(void *item, void *context) {
    __tsan_acquire(item);
    Work *work = context;
    work->run(item, work->context);
    __tsan_release(work);
}

WRAP(GThreadPool *, g_thread_pool_new, GFunc run, void *context, int threads, gboolean exclusive,
     GError **error) {
    Work *work = g_memdup2(&(Work){run, context}, sizeof(Work));
    return UNSEEN(__real_g_thread_pool_new(run_item, work, threads, exclusive, error));
}

WRAP(gboolean, g_thread_pool_push, GThreadPool *pool, void *item, GError **error) {
    __tsan_release(item);
    return UNSEEN(__real_g_thread_pool_push(pool, item, error));
}

WRAP(void, g_thread_pool_free, GThreadPool *pool, gboolean immediate, gboolean wait) {
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__); // its last thread may be the one to free the pool
    Work *work = pool->user_data;
    __real_g_thread_pool_free(pool, immediate, wait);
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    __tsan_acquire(work);
}
// NOLINTEND(bugprone-reserved-identifier)
