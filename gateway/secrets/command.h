/* Running a program that prints a secret. */
#pragma once

#include "io/loop.h"
#include "rules/config.h"

struct command_run;

/* `problem` is NULL if it succeeded. Both are borrowed for the call. */
typedef void command_callback(void *context, struct slice output, const char *problem);

/* Calls back once, later, unless cancelled. It borrows nothing. */
struct command_run *command_start(struct loop *loop, const struct config *config,
                                  struct words command, command_callback *callback, void *context);

/* Kills it, with what it has started. Accepts NULL. */
void command_cancel(struct command_run *run);
