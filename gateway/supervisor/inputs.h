/* What a configuration refers to outside itself, and that is read once. Reading changes nothing. */
#pragma once

#include <sys/types.h>

#include "channel/settings.h"

/* The zero value is empty. */
struct inputs {
    struct settings settings; /* all but what depends on the bridge */
    struct buffer roots;
    uid_t relay_uid;
    gid_t relay_gid;
    unsigned workers;
    uint64_t memory; /* that the machine, the control group and the limits allow */
};

/* To be freed also after a failure. */
MUST_CHECK bool inputs_load(struct inputs *inputs, const struct config *config,
                            struct error *error);
struct caps inputs_caps(const struct inputs *inputs, const struct config *config);

void inputs_free(struct inputs *inputs);

/* A guest at a resolver's address would be sent, and could answer, the gateway's own queries. */
bool inputs_has_resolver_at(const struct inputs *inputs, const struct address *address);

/* The configuration's, or else the system's. */
MUST_CHECK bool inputs_load_resolvers(struct settings *settings, const struct config *config,
                                      struct error *error);

/* Appends the roots that origins are verified against, and counts those that cannot be used. */
MUST_CHECK bool inputs_load_roots(const struct config *config, struct buffer *roots,
                                  size_t *skipped, struct error *error);
