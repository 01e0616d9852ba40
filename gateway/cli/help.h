/* The help, made from the commands' own descriptions. */
#pragma once

#include <stdio.h>

#include "cli/command.h"

void help_command(FILE *out, const struct command *command);

/* Lists the commands whose first word is `group`, or all of them if that is NULL. */
void help_list(FILE *out, const struct command *const *commands, const char *group);

/* Whether `word` is the first of the command's two. */
bool command_is_in_group(const struct command *command, const char *word);
