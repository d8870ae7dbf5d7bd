#include "cli/packing.h"

#include "base/draft.h"
#include "base/log.h"
#include "bundle/profile.h"
#include "bundle/writer.h"

#include <fcntl.h>

#define DEFAULT_LEVEL 1
#define HIGHEST_LEVEL 19

const Option pack_options[] = {
    {"output", 'o', OPTION_TEXT, offsetof(PackSettings, output), "BUNDLE",
     "The file to write: NAME.tar.zst, or NAME.tar uncompressed"},
    {"order", 0, OPTION_TEXT, offsetof(PackSettings, order), "PROFILE",
     "Lay the files out in the order of a recorded launch"},
    {"level", 0, OPTION_NUMBER, offsetof(PackSettings, level), "N", "zstd's level, 1 to 19; 1 by default"},
    {"threads", 0, OPTION_NUMBER, offsetof(PackSettings, threads), "N",
     "Compressing threads; one for each processor by default"},
    {0},
};

static Codec codec_for(const char *output) {
    g_autofree char *name = g_ascii_strdown(output, -1);
    if (g_str_has_suffix(name, ".tar")) return CODEC_STORED;
    for (const char *const *other = (const char *const[]){".gz", ".tgz", ".xz", ".txz", ".bz2", ".tbz",
                                                          ".lz4", ".zip", ".7z", ".love", ".pk3", NULL};
         *other; other++)
        if (g_str_has_suffix(name, *other)) return CODEC_NONE;
    return CODEC_ZSTD;
}

bool packing_check_level(unsigned given, GError **error) {
    return given <= HIGHEST_LEVEL || fail(error, EUSAGE, "--level is 1 to %d", HIGHEST_LEVEL);
}

bool packing_check(const PackSettings *settings, GError **error) {
    struct stat status;
    if (!settings->output) return fail(error, EUSAGE, "name the bundle with -o");
    if (codec_for(settings->output) == CODEC_NONE)
        return fail(error, EUSAGE, "%s: only .tar.zst and .tar can be written", settings->output);
    if (!stat(settings->output, &status) && !S_ISREG(status.st_mode))
        return fail(error, EUSAGE, "%s exists and is not a regular file", settings->output);
    return packing_check_level(settings->level, error);
}

// Only a progress display needs it.
static uint64_t total_size(int root_fd, const GPtrArray *entries) {
    uint64_t total = 0;
    for (guint i = 0; i < entries->len; i++) {
        const FolderEntry *entry = entries->pdata[i];
        struct stat status;
        if (S_ISREG(entry->type) && !fstatat(root_fd, entry->path, &status, AT_SYMLINK_NOFOLLOW))
            total += (uint64_t)status.st_size;
    }
    return total;
}

void packing_note_socket(const char *path) {
    log_note("%s: left out, since a tar cannot hold a socket", path);
}

static bool add_entry(BundleWriter *writer, const FolderEntry *entry, GError **error) {
    if (entry->type == PACK_MARKER)
        return bundle_writer_add_empty(writer, &(Member){.path = entry->path, .mode = S_IFREG | 0644}, error);
    if (!S_ISSOCK(entry->type)) return bundle_writer_add_path(writer, entry->path, entry->type, error);
    packing_note_socket(entry->path);
    return true;
}

// Directories stay ahead of their files, and files that the launch did not read go last.
static guint rank_of(GHashTable *order, const FolderEntry *entry) {
    guint rank = GPOINTER_TO_UINT(g_hash_table_lookup(order, entry->path));
    return S_ISDIR(entry->type) ? 0 : rank ? rank : G_MAXUINT;
}

static int compare_ranks(const void *a, const void *b, void *order) {
    guint x = rank_of(order, *(FolderEntry *const *)a), y = rank_of(order, *(FolderEntry *const *)b);
    return (x > y) - (x < y);
}

static bool put_in_order(GPtrArray *entries, const char *profile, GError **error) {
    g_autoptr(GHashTable) order = profile_load_order(profile, error);
    if (order) g_ptr_array_sort_with_data(entries, compare_ranks, order);
    return order;
}

bool packing_write(const Invocation *invocation, int root_fd, const char *root, GPtrArray *entries,
                   GError **error) {
    const PackSettings *settings = invocation->settings;
    if (settings->order && !put_in_order(entries, settings->order, error)) return false;
    g_auto(Draft) draft = DRAFT_INIT;
    if (!draft_open_for(&draft, settings->output, 0666, error)) return false;
    g_autoptr(Progress) progress =
        progress_new(invocation->progress, "packing", settings->output,
                     invocation->progress == PROGRESS_NONE ? 0 : total_size(root_fd, entries));
    FrameOptions frames = {codec_for(settings->output),
                           settings->level ? (int)settings->level : DEFAULT_LEVEL, settings->threads};
    g_autoptr(BundleWriter) writer = bundle_writer_new(draft.fd, root_fd, &frames, progress);
    for (guint i = 0; i < entries->len; i++)
        if (!add_entry(writer, entries->pdata[i], error))
            return fail_within(error, "packing %s into %s: ", root, settings->output);
    g_autoptr(GBytes) index = bundle_writer_finish(writer, error);
    return index ? draft_replace(&draft, settings->output, true, error)
                 : fail_within(error, "%s: ", settings->output);
}
