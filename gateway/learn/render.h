/* A policy as a person would write it: without defaults, and laid out to be read. */
#pragma once

#include <jansson.h>

#include "rules/policy.h"

/* As the API takes it. The caller releases it. */
json_t *render_json(const struct policy *policy, struct error *error);

/* That JSON as one member of the configuration's `policies`. */
void render_text(const char *name, json_t *policy, struct buffer *out);
