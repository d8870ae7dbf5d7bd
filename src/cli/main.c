#include "base/log.h"
#include "base/version.h"
#include "cli/command.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern const Command mount_command, run_command, doctor_command, unmount_command, status_command,
    which_command, changes_command, revert_command, commit_command, watch_command, layers_command, ls_command,
    cat_command, extract_command, verify_command, pack_command, keygen_command, init_command, build_command,
    explain_command, diff_command, fetch_command, preload_command, gc_command;

static const Command *const commands[] = {
    &mount_command,   &unmount_command, &run_command,     &status_command, &which_command,  &changes_command,
    &revert_command,  &commit_command,  &watch_command,   &layers_command, &ls_command,     &cat_command,
    &extract_command, &verify_command,  &pack_command,    &init_command,   &build_command,  &explain_command,
    &diff_command,    &fetch_command,   &preload_command, &gc_command,     &keygen_command, &doctor_command,
};

static void print_help(FILE *out) {
    fputs("Usage: bundlefs COMMAND [OPTION]... [ARGUMENT]...\n\n"
          "Mounts bundles of game assets as a directory, with loose files on top.\n\nCommands:\n",
          out);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        fprintf(out, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`bundlefs COMMAND --help` lists a command's options.\n", out);
}

// Otherwise the first files opened would take the places of closed ones, and receive our messages.
static void fill_standard_streams(void) {
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO) continue;
    close(fd);
}

int main(int argc, char **argv) {
    fill_standard_streams();
    const char *name = argc > 1 ? argv[1] : "";
    if (argc == 3 && !strcmp(name, "help")) {
        name = argv[2];
        argv[2] = "--help";
    }
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (!strcmp(name, commands[i]->name)) return command_main(commands[i], argc - 1, argv + 1);
    if (!strcmp(name, "--version") || !strcmp(name, "-V")) return puts("bundlefs " BUNDLEFS_VERSION) < 0;
    bool asked = !strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help");
    if (asked || !*name)
        print_help(asked ? stdout : stderr);
    else
        log_error("unknown command '%s'; `bundlefs --help` lists them", name);
    return asked ? 0 : 2;
}
