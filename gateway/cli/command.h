/* How a command describes itself, and what it is called with. Each is defined in the file that
 * runs it, and listed in main.c. Parsing and help follow from the description. */
#pragma once

#include "rules/config.h"

enum exit_status {
    EXIT_YES = 0,
    EXIT_NO = 1,
    EXIT_ERROR = 2, /* the command has filled in `error` */
    EXIT_MISUSE     /* likewise; its help is printed too, and the process exits as for an error */
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): ordered as the help shows them
struct command_option {
    const char *name;
    char letter;       /* or 0 */
    const char *value; /* what the help calls its value; NULL for a flag */
    const char *help;
    bool is_repeatable; /* otherwise the last value counts */
};

/* A command's table: `.options = OPTIONS(OPTION_JSON, {"follow", 'f', .help = "..."})`.
 * Every command has --config, --help and --version besides. */
#define OPTIONS(...) ((const struct command_option[]){__VA_ARGS__, {0}})
// clang-format off
#define OPTION_JSON {"json", .help = "report as JSON"}
// clang-format on

struct invocation {
    const struct command *const *commands; /* all there are; ends in NULL */
    const struct command *command;
    const char *config_path;     /* from -c or the usual places; the file need not exist */
    const struct config *config; /* NULL unless the command needs it */
    char **arguments;            /* ends in NULL */
    size_t argument_count;
    bool wants_json;

    const struct given_option *given; /* read with the functions below */
    size_t given_count;
};

struct command {
    const char *name; /* one word, or a group's and its own */
    /* Such as "ID [NAME] [KEY=VALUE...]": brackets make one optional, and dots repeat it. */
    const char *arguments;
    const char *summary;                  /* NULL for a command that is not for people */
    const struct command_option *options; /* or NULL */
    bool needs_config;
    bool runs_arguments; /* they are another command, whose options and exit status are its own */
    enum exit_status (*run)(const struct invocation *call, struct error *error);
};

/* Whether the option was given. Here and below, `name` must be in the command's table. */
bool cli_flag(const struct invocation *call, const char *name);

/* The option's value, or NULL. */
const char *cli_option(const struct invocation *call, const char *name);

/* The values of a repeatable option in the order given, and NULL past the last. */
const char *cli_option_at(const struct invocation *call, const char *name, size_t index);

/* Runs the command that the command line names, and returns the process's exit status.
 * `commands` ends in NULL. */
int cli_main(const struct command *const *commands, int argc, char **argv);
