/* Sandboxes as the API gives them, printed for people. */
#pragma once

#include <jansson.h>

#include "base/compiler.h"

/* A table, and below it a warning for all that is not as the policies say. */
void listing_print(const json_t *sandboxes);

/* All of one sandbox but its certificate. */
void listing_print_one(const json_t *sandbox);

/* One line that starts with what was done to it, and any warnings. */
void listing_print_change(const char *verb, const json_t *sandbox);

/* An entry in etcd that opens nothing on that gateway. */
void listing_warn_of_problem(const char *gateway, const json_t *problem);

/* A line of its own, in colour on a terminal. */
PRINTF_LIKE(1, 2) void listing_warn(const char *format, ...);
