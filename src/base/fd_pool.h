// Bounds the descriptors that are kept open for speed. An owner embeds a PooledFd, and reopens its
// file when the pool has closed it. All calls are thread-safe.
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct FdPool FdPool;

// The kind that has the most idle descriptors gives one up, so a third of the pool is safe for each.
typedef enum { FD_PLAIN, FD_FAVOURED, FD_LASTING, FD_KINDS } FdKind;

// Zeroed, it is closed. The fields are the pool's.
typedef struct {
    GList link;
    int fd;
    unsigned users;
    FdKind kind;
    bool open;
} PooledFd;

// While a lease lasts, its descriptor stays open. `fd` is -1 in a lease of nothing.
typedef struct {
    FdPool *pool;
    PooledFd *pooled;
    int fd;
} FdLease;

#define FD_LEASE_NONE ((FdLease){.fd = -1})

// Raises the process's soft limit on descriptors, and takes a share of it.
FdPool *fd_pool_new(void);
void fd_pool_free(FdPool *pool);
// Sizes the descriptor table once. Growing it later stalls a process with threads for milliseconds.
void fd_pool_preallocate(const FdPool *pool);

FdLease fd_pool_lease(FdPool *pool, PooledFd *pooled);
// Takes `fd` over and leases it. If another thread was first, its descriptor is leased instead.
FdLease fd_pool_adopt(FdPool *pool, PooledFd *pooled, int fd);
// The same, for a file that other descriptors must not crowd out.
FdLease fd_pool_adopt_lasting(FdPool *pool, PooledFd *pooled, int fd);
// No lease may be left.
void fd_pool_close(FdPool *pool, PooledFd *pooled);

// Keeps the descriptor from being crowded out by those that were opened but never used.
void fd_lease_favour(const FdLease *lease);
// Keeps errno.
void fd_lease_end(FdLease *lease);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FdLease, fd_lease_end)
