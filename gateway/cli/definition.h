/* The bodies of requests about a sandbox, made from what was typed. The gateway validates them.
 * Each function returns a new reference, or NULL. */
#pragma once

#include <jansson.h>

#include "cli/command.h"

/* The policy of that name, or else the one in --policy-file. Exactly one must be given. */
json_t *definition_policy(const struct invocation *call, const char *name, struct error *error);

/* From the options of `sandbox add`. */
json_t *definition_from_options(const struct invocation *call, struct error *error);

/* The part of a sandbox, as the API gives it, that a PUT must repeat to keep it. */
json_t *definition_of(const json_t *sandbox);

/* From KEY=VALUE words, which end in NULL. */
json_t *definition_context(char **pairs, struct error *error);
