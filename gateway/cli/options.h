/* Splitting a command line into options and words. */
#pragma once

#include "cli/command.h"

struct given_option {
    const struct command_option *option;
    const char *value;
};

struct command_line {
    char **words; /* ends in NULL */
    size_t word_count;
    struct given_option *given;
    size_t given_count;
    const char *fault; /* about the first option that was not understood, or NULL */
};

/* The options that every command has. */
extern const struct command_option common_options[];

/* Reads the line with the options of `command`, or with only the common ones if that is NULL.
 * Options and words may come in any order. The result lives in `arena` and borrows `argv`. */
struct command_line options_read(const struct command *command, int argc, char **argv,
                                 struct arena *arena);

/* The row of that name, or NULL. `table` may be NULL. */
const struct command_option *options_find(const struct command_option *table, const char *name);

bool options_has(const struct command_line *line, const char *name);
