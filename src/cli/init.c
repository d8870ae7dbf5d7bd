#include "base/draft.h"
#include "build/rules.h"
#include "cli/output.h"

#include <fcntl.h>

static bool run(const Invocation *invocation, GError **error) {
    const char *folder = invocation->count ? invocation->arguments[0] : ".";
    g_autofree char *path = g_build_filename(folder, RULES_NAME, NULL);
    g_auto(Draft) draft = DRAFT_INIT;
    if (g_mkdir_with_parents(folder, 0777)) return fail_errno(error, "cannot create %s", folder);
    if (!draft_open_for(&draft, path, 0666, error)) return false;
    if (!io_write(draft.fd, rules_starter, strlen(rules_starter)) || !draft_link(&draft, AT_FDCWD, path))
        return errno == EEXIST ? fail(error, EEXIST, "%s exists already, and is left as it is", path)
                               : fail_errno(error, "cannot write %s", path);
    output_path("", path, "");
    return true;
}

const Command init_command = {"init", "[DIR]", "Write a starter rules file for `build`", 0, 1, .run = run};
