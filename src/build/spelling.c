#include "build/spelling.h"

#include "base/fold.h"
#include "base/io.h"

#include <fcntl.h>
#include <string.h>

typedef struct {
    char *folded, *found;
    unsigned count;
} Search;

// Compatibility forms make a no-break space a space, and full-width letters plain ones.
static char *fold_loosely(const char *name) {
    g_autofree char *plain =
        g_utf8_validate(name, -1, NULL) ? g_utf8_normalize(name, -1, G_NORMALIZE_NFKD) : NULL;
    return fold_name(plain ? plain : name);
}

static void consider(void *context, const char *name, mode_t type G_GNUC_UNUSED) {
    Search *search = context;
    g_autofree char *folded = fold_loosely(name);
    if (!strcmp(folded, search->folded) && !search->count++) search->found = g_strdup(name);
}

static void respell(int folder_fd, char **name) {
    if (!faccessat(folder_fd, *name, F_OK, AT_SYMLINK_NOFOLLOW)) return;
    Search search = {fold_loosely(*name)};
    if (io_list(folder_fd, consider, &search) && search.count == 1) {
        g_free(*name);
        *name = g_steal_pointer(&search.found);
    }
    g_free(search.folded);
    g_free(search.found);
}

char *spelling_on_disk(const char *root, const char *path) {
    g_auto(GStrv) names = g_strsplit(path, "/", 0);
    g_auto(Fd) fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (char **name = names; fd >= 0 && *name; name++) {
        g_auto(Fd) folder_fd = fd;
        respell(folder_fd, name);
        fd = openat(folder_fd, *name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    return g_strjoinv("/", names);
}
