// A command, and the table from which its options are parsed and its help is written.
#pragma once

#include "base/error.h"
#include "tree/tree.h"

#include <stddef.h>

typedef enum {
    OPTION_FLAG,   // bool
    OPTION_TEXT,   // char *
    OPTION_LIST,   // char **, one for each time that it is given
    OPTION_SIZE,   // uint64_t
    OPTION_NUMBER, // unsigned
} OptionKind;

// A table ends with a NULL name.
typedef struct {
    const char *name;
    char letter;
    OptionKind kind;
    size_t offset;     // in the settings
    const char *value; // its name in the help
    const char *help;
} Option;

// The settings of every command that takes sources.
typedef struct {
    uint64_t cache_size, disk_quota;
    char *cache_dir, *name_encoding, *locales, **key_files, *token_file, *ca_file;
    unsigned strip_components, network_timeout;
    bool backslash_paths, ignore_case;
} SourceSettings;

typedef struct {
    char **arguments;
    int count;
    char **command; // what follows "--", for a command that takes one
    void *settings; // the command's own, zeroed and then filled from its options
    SourceSettings sources;
    ProgressStyle progress;
} Invocation;

#define ANY_NUMBER G_MAXINT

typedef struct {
    const char *name, *usage, *summary;
    int fewest_arguments, most_arguments;
    bool takes_sources;
    bool takes_option_list; // -o name[=value],...
    bool takes_command;
    const Option *shared_options, *options; // both go into the settings
    size_t settings_size;
    bool (*run)(const Invocation *invocation, GError **error);
} Command;

// The code of an error that is wrong usage, which exits with status 2.
#define EUSAGE (-1)
// The code of a failure that has been reported already.
#define EREPORTED (-2)

// Parses the arguments after the command's name and runs it. Returns the exit status.
int command_main(const Command *command, int argc, char **argv);
