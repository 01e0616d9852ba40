/* Finding one value, in any of its forms.
 *
 * Needles hold hashes and not the value, so they can outlast it. They belong to one thread. */
#pragma once

#include "base/slice.h"

struct needles;

/* It starts with one holder. NULL for an empty value; the next three accept that. */
struct needles *needles_new(struct slice value);
struct needles *needles_hold(struct needles *needles);
void needles_free(struct needles *needles);
bool needles_are_for(const struct needles *needles, struct slice value);

/* No more than the shortest that a find can be, and more than the longest. Only the value's length
 * decides them. */
size_t needles_shortest(const struct needles *needles);
size_t needles_reach(const struct needles *needles);

/* The place of a find in the text. `end` may be one past the text's own. */
typedef void needles_callback(void *context, size_t start, size_t end);

/* Reports each form that ends after the first `from` bytes of `text`. */
void needles_find(const struct needles *needles, struct slice text, size_t from,
                  needles_callback *on_find, void *context);
