#include "cli/output.h"
#include "mount/client.h"

#include <string.h>

typedef struct {
    bool json, first;
    char **held; // a directory's row, until the next one shows whether anything under it follows
} Printer;

static void print(Printer *printer, char **row) {
    const char *type = *row[2] ? row[2] : row[3];
    if (printer->json)
        output_json_element(output_change_json(row[0], row[1], type), &printer->first);
    else
        output_path((char[]){*row[0], ' ', 0}, row[1], "");
}

// As in git, a directory that comes or goes with its contents needs no line of its own.
static void take_row(void *context, char **row) {
    Printer *printer = context;
    g_auto(GStrv) held = g_steal_pointer(&printer->held);
    if (held && !(row && g_str_has_prefix(row[1], held[1]) && row[1][strlen(held[1])] == '/'))
        print(printer, held);
    if (row && *row[0] != 'M' && (*row[2] == 'd' || *row[3] == 'd'))
        printer->held = g_strdupv(row);
    else if (row)
        print(printer, row);
}

static bool run(const Invocation *invocation, GError **error) {
    g_autoptr(MountRecord) record = client_find(invocation->arguments[0], NULL, error);
    Printer printer = {((JsonSettings *)invocation->settings)->json, true, NULL};
    bool ok = record && client_call(record, (const char *[]){"changes", NULL}, take_row, &printer, error);
    take_row(&printer, NULL);
    if (ok && printer.json) output_json_end(printer.first);
    return ok;
}

const Command changes_command = {
    "changes",
    "MOUNTPOINT",
    "List what the loose directory adds (A), modifies (M) and deletes (D)",
    1,
    1,
    .options = json_options,
    .settings_size = sizeof(JsonSettings),
    .run = run,
};
