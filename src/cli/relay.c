#include "cli/relay.h"

enum { FIELD_DONE, FIELD_TOTAL, FIELD_TASK, FIELD_SUBJECT };

typedef struct {
    const Invocation *invocation;
    char **work; // the fields from the total on, which stay the same throughout one piece of work
    Progress *progress;
} Display;

static void display_clear(Display *display) {
    g_clear_pointer(&display->progress, progress_free);
    g_clear_pointer(&display->work, g_strfreev);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Display, display_clear)

static void show(void *context, char **row) {
    Display *display = context;
    if (!display->work ||
        !g_strv_equal((const char *const *)display->work, (const char *const *)row + FIELD_TOTAL)) {
        display_clear(display);
        display->work = g_strdupv(row + FIELD_TOTAL);
        bool named = row[FIELD_TASK];
        display->progress =
            progress_new(display->invocation->progress, named ? row[FIELD_TASK] : "preloading",
                         named ? row[FIELD_SUBJECT] : display->invocation->arguments[0],
                         g_ascii_strtoull(row[FIELD_TOTAL], NULL, 10));
    }
    progress_set(display->progress, g_ascii_strtoull(row[FIELD_DONE], NULL, 10));
}

bool relay_call(const Invocation *invocation, const MountRecord *record, const char *const *request,
                GError **error) {
    g_auto(Display) display = {invocation};
    return client_call(record, request, show, &display, error);
}
