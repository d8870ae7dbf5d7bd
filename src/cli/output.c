#include "cli/output.h"

#include <stdio.h>
#include <string.h>

const Option json_options[] = {
    {"json", 0, OPTION_FLAG, offsetof(JsonSettings, json), NULL, "Print JSON"},
    {0},
};

void output_path(const char *before, const char *path, const char *after) {
    size_t length = strlen(path);
    g_autofree char *printable = text_is_plain_ascii(path, length) ? NULL : text_printable(path);
    if (*before) fputs_unlocked(before, stdout);
    fwrite_unlocked(printable ? printable : path, 1, printable ? strlen(printable) : length, stdout);
    if (*after) fputs_unlocked(after, stdout);
    putchar_unlocked('\n');
}

static void print_json(json_t *value) {
    json_dumpf(value, stdout, JSON_REAL_PRECISION(6));
    json_decref(value);
}

void output_json(json_t *value) {
    print_json(value);
    putchar('\n');
}

void output_json_element(json_t *value, bool *first) {
    fputs(*first ? "[\n" : ",\n", stdout);
    *first = false;
    print_json(value);
}

void output_json_end(bool first) {
    puts(first ? "[]" : "\n]");
}

json_t *output_change_json(const char *change, const char *path, const char *type) {
    const char *name = *type == 'd'   ? "directory"
                       : *type == 'l' ? "symlink"
                       : *type == 'f' ? "file"
                                      : "other";
    return json_pack("{ss so ss}", "change", change, "path", text_to_json(path), "type", name);
}
