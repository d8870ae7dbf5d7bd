#include "base/fd_pool.h"

#include "base/io.h"
#include "base/limits.h"

#include <fcntl.h>
#include <sys/resource.h>

// Each costs 8 bytes of the kernel's memory, used or not.
#define MOST_PREALLOCATED 12288

struct FdPool {
    GMutex lock;           // guards the queues and every PooledFd
    GQueue idle[FD_KINDS]; // most recently used first
    unsigned capacity;
    GThreadPool *closer; // made when it is first needed
};

FdPool *fd_pool_new(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    FdPool *pool = g_new0(FdPool, 1);
    pool->capacity = (unsigned)MIN(limit.rlim_cur / 2, LIMIT_POOLED_FDS);
    return pool;
}

void fd_pool_free(FdPool *pool) {
    if (pool->closer) g_thread_pool_free(pool->closer, false, true);
    g_free(pool);
}

void fd_pool_preallocate(const FdPool *pool) {
    int highest =
        fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, MIN(pool->capacity + pool->capacity / 2, MOST_PREALLOCATED));
    if (highest >= 0) close(highest);
}

static GQueue *queue_of(FdPool *pool, const PooledFd *pooled) {
    return &pool->idle[pooled->kind];
}

static FdLease lease_locked(FdPool *pool, PooledFd *pooled) {
    if (!pooled->open) return FD_LEASE_NONE;
    if (pooled->users++ == 0) g_queue_unlink(queue_of(pool, pooled), &pooled->link);
    return (FdLease){pool, pooled, pooled->fd};
}

FdLease fd_pool_lease(FdPool *pool, PooledFd *pooled) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->lock);
    return lease_locked(pool, pooled);
}

static FdLease adopt(FdPool *pool, PooledFd *pooled, int fd, FdKind kind) {
    if (fd < 0) return FD_LEASE_NONE;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->lock);
    if (pooled->open) {
        close(fd);
        return lease_locked(pool, pooled);
    }
    *pooled = (PooledFd){.link.data = pooled, .fd = fd, .users = 1, .open = true, .kind = kind};
    return (FdLease){pool, pooled, fd};
}

FdLease fd_pool_adopt(FdPool *pool, PooledFd *pooled, int fd) {
    return adopt(pool, pooled, fd, FD_PLAIN);
}

FdLease fd_pool_adopt_lasting(FdPool *pool, PooledFd *pooled, int fd) {
    return adopt(pool, pooled, fd, FD_LASTING);
}

static void close_queued(void *fd, void *unused G_GNUC_UNUSED) {
    close(GPOINTER_TO_INT(fd));
}

// The last close of a deleted file frees its blocks, and the caller may hold locks that every request needs.
static void close_without_waiting(FdPool *pool, int fd) {
    int saved = errno;
    struct stat status;
    bool frees = !fstat(fd, &status) && !status.st_nlink && status.st_blocks;
    if (frees && !pool->closer) pool->closer = g_thread_pool_new(close_queued, NULL, 1, true, NULL);
    if (frees && g_thread_pool_unprocessed(pool->closer) < pool->capacity / 4)
        g_thread_pool_push(pool->closer, GINT_TO_POINTER(fd), NULL);
    else
        close(fd);
    errno = saved;
}

static void close_idle(FdPool *pool, PooledFd *pooled) {
    g_queue_unlink(queue_of(pool, pooled), &pooled->link);
    close_without_waiting(pool, pooled->fd);
    pooled->open = false;
}

void fd_pool_close(FdPool *pool, PooledFd *pooled) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->lock);
    g_assert(pooled->users == 0);
    if (pooled->open) close_idle(pool, pooled);
}

void fd_lease_favour(const FdLease *lease) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lease->pool->lock);
    lease->pooled->kind = FD_FAVOURED;
}

static void keep_to_capacity(FdPool *pool) {
    unsigned count = 0;
    const GQueue *fullest = pool->idle;
    for (const GQueue *queue = pool->idle; queue < pool->idle + FD_KINDS; queue++) {
        count += queue->length;
        if (queue->length > fullest->length) fullest = queue;
    }
    if (count > pool->capacity) close_idle(pool, fullest->tail->data);
}

void fd_lease_end(FdLease *lease) {
    if (!lease->pool) return;
    int saved = errno;
    FdPool *pool = lease->pool;
    g_mutex_lock(&pool->lock);
    if (--lease->pooled->users == 0)
        g_queue_push_head_link(queue_of(pool, lease->pooled), &lease->pooled->link);
    keep_to_capacity(pool);
    g_mutex_unlock(&pool->lock);
    *lease = FD_LEASE_NONE;
    errno = saved;
}
