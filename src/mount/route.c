#include "mount/route.h"

#include "base/io.h"
#include "base/limits.h"
#include "base/path.h"

#include <fcntl.h>
#include <string.h>

// Through one descriptor, so that the owner and the target are those of one link.
static char *read_link(const char *path, uid_t *owner) {
    if (!g_file_test(path, G_FILE_TEST_IS_SYMLINK)) return NULL;
    g_auto(Fd) fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    char target[LIMIT_PATH];
    struct stat status;
    ssize_t length = readlinkat(fd, "", target, sizeof target);
    if (length < 0 || fstat(fd, &status)) return NULL;
    *owner = status.st_uid;
    return g_strndup(target, (size_t)length);
}

char *route_walk(const char *path, LinkVisitor visit, void *context) {
    g_autofree char *rest = g_strdup(path);
    int hops = 0;
    for (const char *end = rest; *end;) {
        end = strchrnul(end + 1, '/');
        g_autofree char *start = g_strndup(rest, (size_t)(end - rest));
        g_autofree char *link = g_canonicalize_filename(start, "/"); // what is before it has no link
        uid_t owner;
        g_autofree char *target = read_link(link, &owner);
        if (!target) continue;
        if (++hops > LIMIT_LINK_HOPS || !visit(context, link, owner)) return NULL;
        g_autofree char *folder = g_path_get_dirname(link), *walked = rest;
        end = rest = g_build_filename(*target == '/' ? "/" : folder, target, end, NULL);
    }
    return g_canonicalize_filename(rest, "/");
}

static bool is_trusted(uid_t owner) {
    return !owner || owner == geteuid();
}

typedef struct {
    bool has_link;
    uid_t owner;
} Survey;

// A link in /proc, where /dev/fd leads, means something else in each process.
static bool survey_link(void *context, const char *link, uid_t owner) {
    Survey *survey = context;
    survey->has_link = true;
    if (!is_trusted(owner)) survey->owner = owner;
    return !path_is_within(link, "/proc");
}

Route route_new(const char *path) {
    Survey survey = {0};
    g_autofree char *end = path && *path ? route_walk(path, survey_link, &survey) : NULL;
    return (Route){end && survey.has_link ? g_strdup(path) : NULL, survey.owner};
}

typedef struct {
    const Route *route;
    GError **error;
} Check;

// A link that someone else planted could show them a directory that they cannot reach.
static bool check_owner(void *context, const char *link, uid_t owner) {
    const Check *check = context;
    return is_trusted(owner) || owner == check->route->owner ||
           fail(check->error, EPERM, "%s is a new link of another user; mount again to follow it", link);
}

char *route_locate(const Route *route, GError **error) {
    Check check = {route, error};
    if (g_file_test(route->path, G_FILE_TEST_IS_DIR)) return route_walk(route->path, check_owner, &check);
    g_autofree char *above = g_path_get_dirname(route->path),
                    *folder = route_walk(above, check_owner, &check);
    return folder ? g_build_filename(folder, path_name(route->path), NULL) : NULL;
}
