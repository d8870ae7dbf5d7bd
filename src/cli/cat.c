#include "base/io.h"
#include "base/limits.h"
#include "cli/sources.h"

#define STEP (256 * KIB)

static bool run(const Invocation *invocation, GError **error) {
    const char *path = invocation->arguments[invocation->count - 1];
    g_auto(Sources) sources = {0};
    TreeEntry entry;
    if (!sources_open(&sources, invocation, invocation->count - 1, false, error) ||
        !tree_resolve(sources.tree, path, true, &entry, error))
        return false;
    if (!S_ISREG(entry.status.st_mode))
        return fail(error, EINVAL, "%s is %s", path,
                    S_ISDIR(entry.status.st_mode) ? "a directory" : "not a regular file");
    g_autofree char *buffer = g_malloc(STEP);
    ssize_t got;
    for (uint64_t offset = 0;
         (got = tree_read(sources.tree, entry.node, buffer, STEP, offset, PACE_WAIT, error)) > 0;
         offset += (uint64_t)got)
        if (!io_write(STDOUT_FILENO, buffer, (size_t)got))
            return fail_errno(error, "cannot write the output");
    return got == 0;
}

const Command cat_command = {
    "cat",      "SOURCE... PATH", "Write one file of the merged tree to stdout",
    2,          ANY_NUMBER,       .takes_sources = true,
    .run = run,
};
