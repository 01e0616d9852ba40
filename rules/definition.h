/* What the API is given about a sandbox, in JSON. */
#pragma once

#include "rules/standing.h"

/* Fills in the spec and the ttl from the standing's definition and id. */
MUST_CHECK bool definition_read(struct standing *standing, const struct config *config,
                                struct objection *objection);

/* Holds a named policy that is not the file's to the same bounds as an inline one. */
MUST_CHECK bool definition_check_bounds(const struct config *config, const struct policy *policy,
                                        unsigned *line, struct error *error);

/* Appends a context as audit records hold it: names and values in turn, each followed by a NUL. */
MUST_CHECK bool definition_read_context(json_t *json, struct buffer *out,
                                        struct objection *objection);

json_t *definition_write_context(struct slice context);

enum {
    CONTEXT_KEYS_MAX = 32,
    CONTEXT_SIZE_MAX = 4096 /* of the names and values, with their NULs */
};
