// Results on stdout, which only one thread writes.
#pragma once

#include "base/text.h"
#include "cli/command.h"

// For a command whose one option is --json.
typedef struct {
    bool json;
} JsonSettings;
extern const Option json_options[];

// Prints "<before><path><after>" and a newline. Control characters in the path are escaped.
void output_path(const char *before, const char *path, const char *after);
// Takes the value over, and prints it on one line.
void output_json(json_t *value);
// Prints one element of an array, as it comes. `first` starts true.
void output_json_element(json_t *value, bool *first);
void output_json_end(bool first);
// The JSON for a row of `changes` or `watch`: the change, the path and its type's letter.
json_t *output_change_json(const char *change, const char *path, const char *type);
