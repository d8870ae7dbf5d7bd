#include "base/path.h"
#include "cli/output.h"
#include "mount/diagnosis.h"

#include <stdio.h>

typedef struct {
    bool json, first;
} Printer;

// Takes the error over, and returns whether there was none.
static bool report(Printer *printer, const char *check, const char *needed_for, GError **found) {
    g_autoptr(GError) problem = g_steal_pointer(found);
    if (printer->json) {
        output_json_element(json_pack("{ss ss sb so*}", "check", check, "needed_for", needed_for, "ok",
                                      !problem, "problem", problem ? text_to_json(problem->message) : NULL),
                            &printer->first);
    } else {
        printf("%-4s %-12s for %s\n", problem ? "NO" : "ok", check, needed_for);
        if (problem) output_path("     ", problem->message, ".");
    }
    return !problem;
}

static bool run(const Invocation *invocation, GError **error) {
    Printer printer = {((JsonSettings *)invocation->settings)->json, true};
    GError *problem = NULL;
    diagnose_device(&problem);
    bool device = report(&printer, "device", "any mount", &problem), privilege = false, namespaces = false;
    if (device) { // the trials would only fail for the same reason
        diagnose_privilege(&problem);
        privilege = report(&printer, "privilege", "`bundlefs mount`", &problem);
        diagnose_namespaces(&problem);
        namespaces = report(&printer, "namespaces", "`bundlefs run` without privilege", &problem);
    }
    diagnose_allow_other(&problem);
    report(&printer, "allow-other", "--allow-other", &problem);
    g_autofree char *path = path_resolve(invocation->count ? invocation->arguments[0] : ".");
    diagnose_propagation(path, &problem);
    report(&printer, "propagation", "a sidecar", &problem);
    diagnose_inotify(&problem);
    report(&printer, "inotify", "live changes", &problem);
    if (printer.json) output_json_end(printer.first);
    return privilege || namespaces ||
           fail(error, EPERM, "nothing can be mounted here; `bundlefs run --or-extract` still works");
}

const Command doctor_command = {
    "doctor",
    "[MOUNTPOINT]",
    "Say what would stop a mount here, and which setting fixes it",
    0,
    1,
    .options = json_options,
    .settings_size = sizeof(JsonSettings),
    .run = run,
};
