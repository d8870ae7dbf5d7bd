#include "mount/control.h"

#include "base/clock.h"
#include "base/io.h"
#include "mount/wire.h"

#include <poll.h>
#include <sys/eventfd.h>

// The last daemon with this device number may not have exited yet.
#define BIND_PATIENCE (2 * SECOND)
// A watcher that stops reading must not fill the daemon's memory.
#define MOST_UNSENT_EVENTS 100000

struct Control {
    Mount *mount;
    int listener;
    GThread *thread;
    GMutex lock; // guards `connections`, and each one's `events`
    GCond closed;
    GList *connections;
};

struct Connection {
    Control *control;
    int fd;
    int wake_fd; // -1 unless it watches
    GQueue events;
};

bool connection_send_row(Connection *connection, const char *const *fields, GError **error) {
    g_autoptr(GPtrArray) row = g_ptr_array_new();
    g_ptr_array_add(row, "row");
    do g_ptr_array_add(row, (char *)*fields);
    while (*fields++);
    return wire_send(connection->fd, (const char *const *)row->pdata) || fail_code(error, EPIPE);
}

void control_announce(Control *control, const Event *event) {
    static const char *const letters[] = {
        [EVENT_CREATE] = "A", [EVENT_DELETE] = "D", [EVENT_MODIFY] = "M", [EVENT_ATTRIBUTES] = "M"};
    if (!control) return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&control->lock);
    for (const GList *link = control->connections; link; link = link->next) {
        Connection *connection = link->data;
        if (connection->wake_fd < 0 || connection->events.length > MOST_UNSENT_EVENTS) continue;
        const char *row[] = {letters[event->kind], event->path,
                             S_ISDIR(event->type)   ? "d"
                             : S_ISLNK(event->type) ? "l"
                                                    : "f",
                             NULL};
        g_queue_push_tail(&connection->events, g_strdupv((char **)row));
        eventfd_write(connection->wake_fd, 1);
    }
}

static bool send_events(Connection *connection, GError **error) {
    for (;;) {
        g_mutex_lock(&connection->control->lock);
        bool overrun = connection->events.length > MOST_UNSENT_EVENTS;
        g_auto(GStrv) row = g_queue_pop_head(&connection->events);
        g_mutex_unlock(&connection->control->lock);
        if (overrun) return fail(error, ENOBUFS, "more than %d changes went unread", MOST_UNSENT_EVENTS);
        if (!row) return true;
        if (!connection_send_row(connection, (const char *const *)row, error)) return false;
    }
}

bool connection_watch(Connection *connection, GError **error) {
    Control *control = connection->control;
    g_mutex_lock(&control->lock);
    connection->wake_fd = eventfd(0, EFD_CLOEXEC);
    g_mutex_unlock(&control->lock);
    tree_follow(control->mount->tree, true);
    bool ok = connection_send_row(connection, (const char *[]){"ready", "", "", NULL}, error);
    struct pollfd waits[] = {{connection->fd, POLLIN, 0}, {connection->wake_fd, POLLIN, 0}};
    while (ok && poll(waits, G_N_ELEMENTS(waits), -1) > 0 && !waits[0].revents)
        ok = !eventfd_read(connection->wake_fd, &(eventfd_t){0}) && send_events(connection, error);
    tree_follow(control->mount->tree, false);
    return ok;
}

static void send_outcome(int fd, const GError *error) {
    g_autofree char *code = g_strdup_printf("%d", error ? error_code(error) : 0);
    wire_send(fd,
              error ? (const char *[]){"error", code, error->message, NULL} : (const char *[]){"ok", NULL});
}

static void *serve(void *context) {
    Connection *connection = context;
    Control *control = connection->control;
    g_auto(GStrv) request = wire_receive(connection->fd);
    g_autoptr(GError) error = NULL;
    if (request) {
        commands_run(control->mount, connection, request, &error);
        send_outcome(connection->fd, error);
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&control->lock);
    control->connections = g_list_remove(control->connections, connection);
    g_cond_signal(&control->closed);
    g_queue_clear_full(&connection->events, (GDestroyNotify)g_strfreev);
    close(connection->fd);
    if (connection->wake_fd >= 0) close(connection->wake_fd);
    g_free(connection);
    return NULL;
}

static bool is_allowed(int fd) {
    struct ucred peer;
    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) &&
           (peer.uid == 0 || peer.uid == geteuid());
}

static void *accept_connections(void *context) {
    Control *control = context;
    for (int fd; (fd = accept4(control->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno != EINVAL;) {
        if (fd < 0) {
            g_usleep(10000); // out of descriptors
        } else if (!is_allowed(fd)) {
            g_autoptr(GError) error = g_error_new_literal(
                error_domain(), EPERM, "only the mounting user and root may control this mount");
            send_outcome(fd, error);
            close(fd);
        } else {
            Connection *connection = g_new(Connection, 1);
            *connection = (Connection){control, fd, -1, G_QUEUE_INIT};
            g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&control->lock);
            control->connections = g_list_prepend(control->connections, connection);
            g_thread_unref(g_thread_new("command", serve, connection));
        }
    }
    return NULL;
}

Control *control_start(Mount *mount, GError **error) {
    struct sockaddr_un address;
    socklen_t size = wire_address(mount->device, &address);
    g_auto(Fd) fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    for (int64_t deadline = clock_now() + BIND_PATIENCE; bind(fd, (struct sockaddr *)&address, size);
         g_usleep(500))
        if (errno != EADDRINUSE || clock_now() > deadline)
            return fail_errno_null(error, "cannot open the control socket @%s", address.sun_path + 1);
    if (listen(fd, SOMAXCONN)) return fail_errno_null(error, "cannot open the control socket");
    Control *control = g_new0(Control, 1);
    control->mount = mount;
    control->listener = g_steal_fd(&fd);
    control->thread = g_thread_new("control", accept_connections, control);
    return control;
}

void control_stop(Control *control) {
    shutdown(control->listener, SHUT_RDWR);
    g_thread_join(control->thread);
    close(control->listener);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&control->lock);
    for (const GList *link = control->connections; link; link = link->next)
        shutdown(((Connection *)link->data)->fd, SHUT_RDWR);
    while (control->connections) g_cond_wait(&control->closed, &control->lock);
}

void control_free(Control *control) {
    g_free(control);
}
