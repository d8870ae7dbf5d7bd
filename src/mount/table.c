#include "mount/table.h"

#include "base/io.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

enum { FIELD_DEVICE = 2, FIELD_ROOT, FIELD_MOUNTPOINT, FIELDS_BEFORE_DASH };
enum { FIELD_TYPE, FIELD_SOURCE, FIELD_OPTIONS, FIELDS_AFTER_DASH };

void mount_record_free(MountRecord *record) {
    g_free(record->mountpoint);
    g_free(record->root);
    g_free(record->source);
    g_free(record);
}

static MountRecord *parse_line(const char *line) {
    const char *dash = strstr(line, " - fuse." MOUNT_SUBTYPE " ");
    if (!dash) return NULL;
    g_auto(GStrv) before = g_strsplit(line, " ", 0), after = g_strsplit(dash + strlen(" - "), " ", 0);
    if (g_strv_length(before) < FIELDS_BEFORE_DASH || g_strv_length(after) < FIELDS_AFTER_DASH) return NULL;
    char *colon;
    unsigned long device_major = strtoul(before[FIELD_DEVICE], &colon, 10);
    const char *owner = strstr(after[FIELD_OPTIONS], "user_id=");
    MountRecord *record = g_new(MountRecord, 1);
    *record = (MountRecord){g_strcompress(before[FIELD_MOUNTPOINT]), g_strcompress(before[FIELD_ROOT] + 1),
                            g_strcompress(after[FIELD_SOURCE]),
                            makedev((unsigned)device_major, (unsigned)strtoul(colon + 1, NULL, 10)),
                            owner ? (uid_t)strtoul(owner + strlen("user_id="), NULL, 10) : 0};
    return record;
}

static char *read_process_file(const char *pid, const char *name) {
    g_autofree char *path = g_build_filename("/proc", pid, name, NULL);
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

static char **read_lines(void) {
    g_autofree char *text = read_process_file("self", "mountinfo");
    return g_strsplit(text, "\n", 0);
}

GPtrArray *table_list(void) {
    GPtrArray *records = g_ptr_array_new_with_free_func((GDestroyNotify)mount_record_free);
    g_auto(GStrv) lines = read_lines();
    for (char **line = lines; *line; line++) {
        MountRecord *record = parse_line(*line);
        if (record) g_ptr_array_add(records, record);
    }
    return records;
}

MountRecord *table_find(const char *path, char **inner) {
    g_autoptr(GPtrArray) records = table_list();
    guint best = 0;
    size_t longest = 0;
    for (guint i = 0; i < records->len; i++) {
        const char *mountpoint = ((MountRecord *)records->pdata[i])->mountpoint;
        if (!path_is_within(path, mountpoint) || strlen(mountpoint) < longest) continue;
        best = i;
        longest = strlen(mountpoint);
    }
    if (!longest) return NULL;
    MountRecord *record = g_ptr_array_steal_index(records, best);
    if (inner) *inner = path_join(record->root, path + longest + (path[longest] == '/'));
    return record;
}

bool table_is_shared(const char *path) {
    g_auto(GStrv) lines = read_lines();
    size_t longest = 0;
    bool shared = false;
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, " ", FIELDS_BEFORE_DASH + 1);
        if (g_strv_length(fields) <= FIELDS_BEFORE_DASH) continue;
        g_autofree char *mountpoint = g_strcompress(fields[FIELD_MOUNTPOINT]);
        if (!path_is_within(path, mountpoint) || strlen(mountpoint) < longest) continue;
        longest = strlen(mountpoint);
        shared = strstr(fields[FIELDS_BEFORE_DASH], " shared:");
    }
    return shared;
}

bool table_is_covered(const MountRecord *record) {
    struct statx top;
    return !statx(AT_FDCWD, record->mountpoint, AT_STATX_DONT_SYNC, 0, &top) &&
           makedev(top.stx_dev_major, top.stx_dev_minor) != record->device;
}

static void name_last_thread(char name[TABLE_THREAD_NAME_SIZE], const MountRecord *record) {
    snprintf(name, TABLE_THREAD_NAME_SIZE, "notify-%u", record ? minor(record->device) : 0);
}

void table_name_last_thread(char name[TABLE_THREAD_NAME_SIZE], const char *mountpoint) {
    g_autoptr(MountRecord) record = table_find(mountpoint, NULL);
    name_last_thread(name, record);
}

typedef struct {
    char name[TABLE_THREAD_NAME_SIZE];
    uid_t owner;
    bool found;
} Remnant;

static void check_thread(void *context, const char *id, mode_t type G_GNUC_UNUSED) {
    Remnant *remnant = context;
    g_autofree char *status = read_process_file(id, "status");
    // Anyone can name a thread, so it must also be the mounting user's.
    g_autofree char *name = g_strdup_printf("Name:\t%s\n", remnant->name);
    g_autofree char *owner = g_strdup_printf("\nUid:\t%u\t", remnant->owner);
    remnant->found |= g_str_has_prefix(status, name) && strstr(status, owner);
}

static void check_if_killed(void *remnant, const char *pid, mode_t type G_GNUC_UNUSED) {
    if (!g_ascii_isdigit(*pid)) return;
    g_autofree char *state = read_process_file(pid, "stat"), *path = g_strdup_printf("/proc/%s/task", pid);
    const char *name_end = strrchr(state, ')');
    g_auto(Fd) threads = name_end && g_str_has_prefix(name_end, ") Z") ? open(path, O_PATH | O_CLOEXEC) : -1;
    if (threads >= 0) io_list(threads, check_thread, remnant);
}

// Whether all that is left of its daemon is a thread that waits in the kernel and keeps the connection open.
static bool is_stuck(const MountRecord *record) {
    Remnant remnant = {.owner = record->owner};
    name_last_thread(remnant.name, record);
    g_auto(Fd) processes = open("/proc", O_PATH | O_CLOEXEC);
    io_list(processes, check_if_killed, &remnant);
    return remnant.found;
}

bool table_is_dead(const MountRecord *record) {
    if (is_stuck(record)) return true;
    struct statfs status; // unlike stat, never answered from the kernel's cache
    return statfs(record->mountpoint, &status) && (errno == ENOTCONN || errno == ECONNABORTED);
}

// What MNT_FORCE does, for a user who may not use that.
static void abort_connection(const MountRecord *record) {
    g_autofree char *path = g_strdup_printf("/sys/fs/fuse/connections/%u/abort", minor(record->device));
    g_auto(Fd) fd = open(path, O_WRONLY | O_CLOEXEC);
    io_write(fd, "1", 1);
}

bool table_unmount(const char *mountpoint, bool lazy, GError **error) {
    g_autoptr(MountRecord) record = lazy ? table_find(mountpoint, NULL) : NULL;
    bool stuck = record && is_stuck(record);
    if (!umount2(mountpoint, UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0) | (stuck ? MNT_FORCE : 0)))
        return true;
    if (errno != EPERM) return fail_errno(error, "cannot unmount %s", mountpoint);
    if (stuck) abort_connection(record);
    const char *command[] = {"fusermount3", lazy ? "-uz" : "-u", "--", mountpoint, NULL};
    g_autofree char *complaint = NULL;
    int status;
    if (!g_spawn_sync(NULL, (char **)command, (char *[]){"LC_ALL=C", NULL}, G_SPAWN_SEARCH_PATH, NULL, NULL,
                      NULL, &complaint, &status, error))
        return fail_within(error, "cannot unmount %s: ", mountpoint);
    return status == 0 ||
           fail(error, strstr(complaint, g_strerror(EBUSY)) ? EBUSY : EPERM, "%s", g_strchomp(complaint));
}

typedef struct {
    const MountRecord *record;
    int fd;
    bool uses;
    GString *users;
} Search;

static void check_link(void *context, const char *name, mode_t type G_GNUC_UNUSED) {
    Search *search = context;
    struct statx status;
    search->uses |= !statx(search->fd, name, AT_STATX_DONT_SYNC, 0, &status) &&
                    makedev(status.stx_dev_major, status.stx_dev_minor) == search->record->device;
}

static void check_process(void *context, const char *pid, mode_t type G_GNUC_UNUSED) {
    Search *all = context;
    g_auto(Fd) process = g_ascii_isdigit(*pid) ? openat(all->fd, pid, O_PATH | O_CLOEXEC) : -1;
    if (process < 0) return;
    g_auto(Fd) descriptors = openat(process, "fd", O_PATH | O_CLOEXEC);
    Search own = {all->record, .fd = process}, open = {all->record, .fd = descriptors};
    check_link(&own, "cwd", 0);
    check_link(&own, "root", 0);
    io_list(descriptors, check_link, &open);
    g_autofree char *maps = read_process_file(pid, "maps"), *name = read_process_file(pid, "comm");
    g_autofree char *device =
        g_strdup_printf(" %02x:%02x ", major(all->record->device), minor(all->record->device));
    if (own.uses || open.uses || strstr(maps, device))
        g_string_append_printf(all->users, "%s%s (%s)", all->users->len ? ", " : "", g_strchomp(name), pid);
}

char *table_describe_users(const MountRecord *record) {
    g_auto(Fd) processes = open("/proc", O_PATH | O_CLOEXEC);
    Search search = {record, processes, .users = g_string_new("")};
    io_list(processes, check_process, &search);
    return g_string_free(search.users, false);
}
