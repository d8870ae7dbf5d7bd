#include "bundle/profile.h"

#include "base/hash.h"
#include "base/io.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/path.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define SIGNATURE "bundlefs-profile "
#define VERSION "1"
// Each byte of a path may be escaped as four.
#define LONGEST_LINE (4 * LIMIT_PATH + 64)

static const char *const words[STEP_KINDS] = {"found ", "missing ", "list ", "read "};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

static void step_clear(void *step) {
    g_free(((ProfileStep *)step)->path);
}

static bool take_number(char **text, uint64_t *number) {
    if (!g_ascii_isdigit(**text)) return false;
    *number = g_ascii_strtoull(*text, text, 10);
    return *number <= INT64_MAX / 2 && *(*text)++ == ' ';
}

static bool parse_step(char *line, ProfileStep *step, GError **error) {
    while (step->kind < STEP_KINDS && !g_str_has_prefix(line, words[step->kind])) step->kind++;
    if (step->kind == STEP_KINDS) return fail(error, EINVAL, "expected found, missing, list or read");
    line += strlen(words[step->kind]);
    if (step->kind == STEP_READ && !(take_number(&line, &step->offset) && take_number(&line, &step->length)))
        return fail(error, EINVAL, "expected an offset and a length");
    g_autofree char *path = g_uri_unescape_string(line, NULL);
    if (!path) return fail(error, EINVAL, "a %% in a path must be written as %%25");
    return (step->path = path_clean(path, error));
}

// False at the end. A last line without its newline was cut short, and is left out.
static bool read_line(FILE *file, char line[LONGEST_LINE]) {
    if (!fgets(line, LONGEST_LINE, file) || !strchr(line, '\n')) return false;
    line[strcspn(line, "\r\n")] = 0;
    return true;
}

GArray *profile_load(const char *path, GError **error) {
    g_autoptr(FILE) file = fopen(path, "re");
    char line[LONGEST_LINE];
    if (!file) return fail_errno_null(error, "cannot open the profile %s", path);
    if (!read_line(file, line) || !strstr(line, SIGNATURE))
        return fail_null(error, EINVAL, "%s is not a profile; make one with `bundlefs mount --record`", path);
    if (!g_str_has_suffix(line, SIGNATURE VERSION))
        return fail_null(error, ENOTSUP, "%s has a newer format; upgrade bundlefs, or record it again", path);
    g_autoptr(GArray) steps = g_array_new(false, false, sizeof(ProfileStep));
    g_array_set_clear_func(steps, step_clear);
    unsigned number = 2;
    for (; read_line(file, line); number++) {
        ProfileStep step = {0};
        if (!*line || *line == '#') continue;
        if (steps->len == LIMIT_PROFILE_STEPS)
            return fail_null(error, EFBIG, "%s has more than %d steps", path, LIMIT_PROFILE_STEPS);
        if (!parse_step(line, &step, error)) return fail_within_null(error, "%s:%u: ", path, number);
        g_array_append_val(steps, step);
    }
    if (ferror(file)) return fail_errno_null(error, "cannot read %s", path);
    if (!feof(file)) return fail_null(error, EINVAL, "%s:%u: not a line of a profile", path, number);
    return g_steal_pointer(&steps);
}

GHashTable *profile_load_order(const char *path, GError **error) {
    g_autoptr(GArray) steps = profile_load(path, error);
    if (!steps) return NULL;
    GHashTable *places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < steps->len; i++) {
        ProfileStep *step = &g_array_index(steps, ProfileStep, i);
        if (step->kind == STEP_READ && !g_hash_table_contains(places, step->path))
            g_hash_table_insert(places, g_steal_pointer(&step->path),
                                GUINT_TO_POINTER(g_hash_table_size(places) + 1));
    }
    return places;
}

struct ProfileWriter {
    char *path;
    int fd;
    GMutex lock;         // guards the rest
    GHashTable *written; // hashes of lines
    bool ended;
};

ProfileWriter *profile_writer_new(const char *path, GError **error) {
    static const char heading[] = SIGNATURE VERSION "\n";
    g_auto(Fd) fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0 || !io_write(fd, heading, strlen(heading)))
        return fail_errno_null(error, "cannot write the profile %s", path);
    ProfileWriter *writer = g_new(ProfileWriter, 1);
    *writer = (ProfileWriter){g_strdup(path), g_steal_fd(&fd), .written = g_hash_table_new(NULL, NULL)};
    return writer;
}

void profile_writer_add(ProfileWriter *writer, const ProfileStep *step) {
    g_autoptr(GString) line = g_string_new(words[step->kind]);
    if (step->kind == STEP_READ)
        g_string_append_printf(line, "%" PRIu64 " %" PRIu64 " ", step->offset, step->length);
    g_string_append_uri_escaped(line, *step->path ? step->path : ".",
                                G_URI_RESERVED_CHARS_ALLOWED_IN_PATH " |", true);
    g_string_append_c(line, '\n');
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    if (writer->ended ||
        !g_hash_table_add(writer->written, GSIZE_TO_POINTER(hash_bytes(line->str, line->len))))
        return;
    bool full = g_hash_table_size(writer->written) > LIMIT_PROFILE_STEPS;
    if ((writer->ended = full || !io_write(writer->fd, line->str, line->len)))
        log_warning("recording to %s has stopped: %s", writer->path,
                    full ? "it has the most steps that a profile can" : g_strerror(errno));
}

void profile_writer_free(ProfileWriter *writer) {
    close(writer->fd);
    g_hash_table_unref(writer->written);
    g_free(writer->path);
    g_free(writer);
}
