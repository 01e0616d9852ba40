/* Small things that jansson lacks. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

/* Text as a JSON string, even if it is not UTF-8. */
json_t *json_from_text(struct slice text);

/* A member that is a string, or else nothing. */
static inline struct slice json_text(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    return slice_make(json_string_value(member), json_string_length(member));
}

/* The field, such as "policy.allow[2]", within which the start of a JSON text breaks off. It is a
 * help in messages, and trusts the text to be valid so far. */
const char *json_field_at_end(struct slice start, struct arena *arena);
