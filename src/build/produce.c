#include "build/produce.h"

#include "base/io.h"
#include "base/parallel.h"
#include "build/survey.h"
#include "bundle/parcel.h"
#include "bundle/writer.h"

#include <stdatomic.h>
#include <zstd.h>

// A written bundle: its index, its blocks' digests, its size and its digest.
#define RESULT_TYPE "(atatts)"
// Bundles below this size are written side by side, and larger ones in turn, each on all threads.
#define LARGE_BUNDLE (16 * MIB)
#define HIDDEN_NAME_DIGITS 16

typedef struct {
    Group *group;
    ReleaseFile *file;
    GBytes **index;
    MemoKey key;
} Job;

typedef struct {
    const Plan *plan;
    const ProduceOptions *options;
    Cipher *cipher;
    Progress *progress;
    unsigned threads; // for each bundle
    atomic_uint written;
} Producer;

static MemoKey key_of(const Group *group, const ProduceOptions *options, const char *key_id) {
    g_autoptr(GString) facts = g_string_new("");
    g_string_printf(facts, "bundle %d %u ", options->level, ZSTD_versionNumber());
    memo_note_text(facts, group->encrypted ? key_id : NULL);
    for (guint i = 0; i < group->files->len; i++) {
        const Asset *asset = group->files->pdata[i];
        memo_note_text(facts, asset->path);
        memo_note_version(facts, &asset->status);
    }
    return memo_key(facts);
}

// The memo has an entry under this key for each file that a build has published and nothing has touched.
static bool key_of_published(const Output *output, const ReleaseFile *file, MemoKey *key) {
    struct stat status;
    if (!output_stat(output, file, &status)) return false;
    g_autoptr(GString) facts = g_string_new(file->file);
    memo_note_version(facts, &status);
    *key = memo_key(facts);
    return true;
}

static void adopt(const Job *job, GVariant *result) {
    g_autoptr(GVariant) index = NULL, blocks = NULL;
    const char *sha256;
    g_variant_get(result, "(@at@att&s)", &index, &blocks, &job->file->size, &sha256);
    sha256_parse(sha256, &job->file->sha256);
    job->file->blocks = g_variant_get_data(blocks);
    g_free(job->file->file);
    job->file->file = output_name(job->file);
    g_bytes_unref(*job->index);
    *job->index = g_variant_get_data_as_bytes(index);
}

static bool reuse(const ProduceOptions *options, const Job *job) {
    GVariant *result = memo_get(options->memo, job->key, RESULT_TYPE);
    if (!result) return false;
    adopt(job, result);
    MemoKey published;
    return key_of_published(options->output, job->file, &published) &&
           memo_get(options->memo, published, "b");
}

static GBytes *write_files(const Producer *producer, const Group *group, int fd, GError **error) {
    FrameOptions frames = {CODEC_ZSTD, producer->options->level, producer->threads,
                           group->encrypted ? producer->cipher : NULL};
    g_autoptr(BundleWriter) writer =
        bundle_writer_new(fd, producer->plan->inventory->root_fd, &frames, producer->progress);
    bundle_writer_make_repeatable(writer);
    for (guint i = 0; i < group->files->len; i++) {
        const Asset *asset = group->files->pdata[i];
        if (!bundle_writer_add_path(writer, asset->path, asset->status.st_mode, error)) return NULL;
    }
    return bundle_writer_finish(writer, error);
}

static bool write_bundle(void *context, void *item, GError **error) {
    Producer *producer = context;
    const Job *job = item;
    Output *output = producer->options->output;
    unsigned number;
    bool is_new;
    g_auto(Fd) fd = output_create(output, &number, error);
    g_autoptr(GBytes) index = fd < 0 ? NULL : write_files(producer, job->group, fd, error);
    g_autoptr(GBytes) blocks = index ? output_stage(output, fd, number, job->file, &is_new, error) : NULL;
    if (!blocks) return fail_within(error, "%s: bundle %s: ", output_folder(output), job->group->label);
    producer->written += is_new;
    adopt(job, memo_put(producer->options->memo, job->key,
                        g_variant_new("(@at@atts)", parcel_words(index), parcel_words(blocks),
                                      job->file->size, sha256_format(&job->file->sha256).text)));
    return true;
}

// The manifest is public, so it must not spell out the name of an encrypted file.
static char *public_name(const Group *group, const Cipher *names) {
    if (!group->encrypted || !group->named_after_file) return g_strdup(group->label);
    Sha256 hash = cipher_hash(names, group->label, strlen(group->label));
    return g_strdup_printf("encrypted-%.*s", HIDDEN_NAME_DIGITS, sha256_format(&hash).text);
}

static bool write_bundles(Producer *producer, Manifest *manifest, GBytes **indexes, GError **error) {
    const ProduceOptions *options = producer->options;
    g_autoptr(Cipher) names = options->key ? cipher_new(options->key, "names") : NULL;
    g_autofree Job *jobs = g_new(Job, manifest->count);
    g_autoptr(GPtrArray) small = g_ptr_array_new(), large = g_ptr_array_new();
    uint64_t total = 0;
    for (size_t i = 0; i < manifest->count; i++) {
        Group *group = producer->plan->groups->pdata[i];
        manifest->bundles[i] = (ReleaseFile){.name = public_name(group, names),
                                             .delivery = group->delivery,
                                             .encrypted = group->encrypted,
                                             .locale = g_strdup(group->locale)};
        jobs[i] = (Job){group, &manifest->bundles[i], &indexes[i], key_of(group, options, manifest->key_id)};
        if (reuse(options, &jobs[i])) continue;
        g_ptr_array_add(group->size < LARGE_BUNDLE ? small : large, &jobs[i]);
        total += group->size;
    }
    g_autoptr(Progress) progress =
        progress_new(options->progress, "building", producer->plan->inventory->rules->root, total);
    producer->progress = progress;
    producer->threads = options->threads;
    if (!parallel_each(large, 1, write_bundle, producer, error)) return false;
    producer->threads = 1;
    return parallel_each(small, options->threads, write_bundle, producer, error);
}

static bool write_catalogue(Output *output, GBytes *catalogue, ReleaseFile *file, GError **error) {
    unsigned number;
    g_auto(Fd) fd = output_create(output, &number, error);
    if (fd < 0) return false;
    if (!io_write(fd, g_bytes_get_data(catalogue, NULL), g_bytes_get_size(catalogue)))
        return fail_errno(error, "%s: cannot write the catalogue", output_folder(output));
    g_autoptr(GBytes) blocks = output_stage(output, fd, number, file, &(bool){false}, error);
    return blocks;
}

Manifest *produce_release(const Plan *plan, const ProduceOptions *options, unsigned *written,
                          GError **error) {
    g_autoptr(Manifest) manifest = manifest_new(plan->groups->len);
    manifest->key_id = options->key ? key_id(options->key) : NULL;
    g_autoptr(GPtrArray) indexes = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_ptr_array_set_size(indexes, (int)manifest->count);
    g_autoptr(Cipher) cipher = options->key ? cipher_new(options->key, CIPHER_FRAMES) : NULL;
    Producer producer = {plan, options, cipher};
    if (!write_bundles(&producer, manifest, (GBytes **)indexes->pdata, error) ||
        !inventory_check_unchanged(plan->inventory, error))
        return NULL;
    g_autoptr(GBytes) catalogue =
        survey_catalogue(plan, manifest, (GBytes **)indexes->pdata, options->key, error);
    if (!catalogue || !write_catalogue(options->output, catalogue, &manifest->catalogue, error) ||
        !output_publish(options->output, manifest, error))
        return NULL;
    for (size_t i = 0; i < manifest->count; i++) {
        MemoKey key;
        if (key_of_published(options->output, &manifest->bundles[i], &key) &&
            !memo_get(options->memo, key, "b"))
            memo_put(options->memo, key, g_variant_new_boolean(true));
        ((Group *)plan->groups->pdata[i])->stored_size = manifest->bundles[i].size;
    }
    *written = producer.written;
    return g_steal_pointer(&manifest);
}
