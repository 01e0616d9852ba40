/* A fleet's policies, as a configuration for its sandboxes to stand under.
 *
 * They come one by one, so one that is unfit cannot fail the rest, as it would in a file. It is
 * left out, along with any that narrows to it, and a sandbox that names it is told why. */
#pragma once

#include "rules/standing.h"

struct refusal {
    unsigned line; /* in the text that the policy was read from */
    struct error error;
};

struct catalog {
    struct config config;
    struct map refusals; /* by the policy's name */
};

/* It borrows the gateway's own configuration. Without one, it is a proposal's. */
void catalog_init(struct catalog *catalog, const struct config *gateway);

/* Accepts one that is zeroed. */
void catalog_free(struct catalog *catalog);

/* Each takes the place of any policy with that name. The first holds `policy`. */
void catalog_add(struct catalog *catalog, const struct policy *policy);
void catalog_refuse(struct catalog *catalog, struct slice name, const struct refusal *refusal);
void catalog_remove(struct catalog *catalog, struct slice name);

/* Refuses those that do not fit. It comes after the last of the above, and before the next. */
void catalog_settle(struct catalog *catalog);

/* As standing_of_definition(), but it says why a policy was refused. */
struct standing *catalog_standing(const struct catalog *catalog, const char *id, json_t *definition,
                                  const char *narrowed_to, struct error *error);
