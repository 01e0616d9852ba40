/* Showing people what came from elsewhere. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

/* Printable ASCII as it is, and all else escaped as in JSON, so that it cannot steer a terminal. */
const char *terminal_text(struct slice text, struct arena *arena);

/* The same for a string in an object; `fallback` if there is none by that key. */
const char *terminal_member(const json_t *object, const char *key, const char *fallback,
                            struct arena *arena);

/* A column for each of `keys`, which ends in NULL, and a row for each object. */
void terminal_print_table(const json_t *rows, const char *const *keys);

/* Such as "812B" or "4.3KiB". */
const char *terminal_size(json_int_t bytes, struct arena *arena);

/* Whether standard output is a terminal whose user has not turned colour off. */
bool terminal_has_colour(void);
