#include "store/eviction.h"

#include "base/clock.h"
#include "base/draft.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

// No live process takes this long between two writes to a draft.
#define ABANDONED_AFTER (86400 * SECOND)

// The user may have named a folder with other things in it. Only items in these are ever removed.
static const char *const kinds[] = {"builds", "bundles", "pages-1", "manifests", "versions"};

typedef struct {
    char *path; // from the cache directory
    uint64_t size;
    int64_t used;
} Candidate;

typedef struct {
    int root;
    const char *kind;
    GHashTable *pins; // names to counts
    GArray *candidates;
    DiskUsage usage;
} Survey;

static bool is_item(const char *name) {
    return strspn(name, "0123456789abcdef") == DISK_NAME_LENGTH;
}

static void read_pins(void *context, const char *name, mode_t type) {
    Survey *survey = context;
    if (!S_ISREG(type) || !is_item(name)) return;
    g_autofree char *path = g_build_filename(PINS_FOLDER, name, NULL);
    g_auto(Fd) fd = openat(survey->root, path, O_RDONLY | O_CLOEXEC);
    if (!flock(fd, LOCK_SH | LOCK_NB)) {
        unlinkat(survey->root, path, 0); // its process was killed
        return;
    }
    char lines[256][1 + DISK_NAME_LENGTH + 1];
    ssize_t got;
    for (uint64_t at = 0; (got = io_read_at(fd, lines, sizeof lines, at, PACE_WAIT)) > 0;
         at += sizeof lines) {
        for (size_t i = 0; i < (size_t)got / sizeof *lines; i++) {
            char *item = g_strndup(lines[i] + 1, DISK_NAME_LENGTH);
            int count =
                GPOINTER_TO_INT(g_hash_table_lookup(survey->pins, item)) + (*lines[i] == '+' ? 1 : -1);
            g_hash_table_insert(survey->pins, item, GINT_TO_POINTER(count));
        }
    }
}

static char *use_path(const char *name) {
    return g_build_filename(USES_FOLDER, name, NULL);
}

static void consider(void *context, const char *name, mode_t type) {
    Survey *survey = context;
    g_autofree char *path = g_build_filename(survey->kind, name, NULL);
    struct stat file, use;
    if (!S_ISREG(type) || fstatat(survey->root, path, &file, AT_SYMLINK_NOFOLLOW)) return;
    int64_t used = clock_from_timespec(file.st_mtim);
    if (g_str_has_prefix(name, DRAFT_PREFIX) && clock_read(CLOCK_REALTIME) - used > ABANDONED_AFTER)
        unlinkat(survey->root, path, 0);
    if (!is_item(name)) return;
    g_autofree char *item = g_strndup(name, DISK_NAME_LENGTH), *noted = use_path(name);
    uint64_t size = (uint64_t)file.st_blocks * 512;
    survey->usage.kept += size;
    if (GPOINTER_TO_INT(g_hash_table_lookup(survey->pins, item)) > 0) {
        survey->usage.pinned += size;
        return;
    }
    if (!name[DISK_NAME_LENGTH] && !fstatat(survey->root, noted, &use, 0))
        used = MAX(used, clock_from_timespec(use.st_mtim));
    g_array_append_vals(survey->candidates, &(Candidate){g_steal_pointer(&path), size, used}, 1);
}

static void visit_folder(Survey *survey, const char *folder, DirVisitor visit) {
    g_auto(Fd) fd = openat(survey->root, folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    survey->kind = folder;
    if (fd >= 0) io_list(fd, visit, survey);
}

static bool is_being_downloaded(int root, const char *path) {
    g_auto(Fd) fd = openat(root, path, O_RDONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_RDLCK};
    return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

static bool evict(int root, const char *path) {
    if (unlinkat(root, path, 0)) return false;
    g_autofree char *noted = use_path(strchr(path, '/') + 1);
    unlinkat(root, noted, 0);
    return true;
}

static int compare_use(const void *a, const void *b) {
    const Candidate *x = a, *y = b;
    return (x->used > y->used) - (x->used < y->used);
}

static void candidate_clear(void *candidate) {
    g_free(((Candidate *)candidate)->path);
}

DiskUsage eviction_run(const char *directory, const Eviction *eviction) {
    g_auto(Fd) root = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    g_autoptr(GHashTable) pins = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GArray) candidates = g_array_new(false, false, sizeof(Candidate));
    g_array_set_clear_func(candidates, candidate_clear);
    Survey survey = {root, NULL, pins, candidates};
    DiskUsage *usage = &survey.usage;
    visit_folder(&survey, PINS_FOLDER, read_pins);
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) visit_folder(&survey, kinds[i], consider);
    if (usage->kept <= eviction->limit) return *usage;
    g_array_sort(candidates, compare_use);
    uint64_t target = MAX(eviction->target, usage->pinned + eviction->spared);
    for (guint i = 0; i < candidates->len && usage->kept > target; i++) {
        const Candidate *oldest = &g_array_index(candidates, Candidate, i);
        // A stream always has a download under way, so a large piece cannot be spared for that.
        if (oldest->size <= eviction->spared && is_being_downloaded(root, oldest->path)) continue;
        if (!evict(root, oldest->path)) continue;
        usage->kept -= oldest->size;
        usage->freed += oldest->size;
    }
    return *usage;
}
