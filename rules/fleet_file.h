/* What `postern fleet apply` is given: a configuration's `policies` and `sandboxes`, and for each
 * sandbox a `gateway`. What they name is checked later, since it may be in etcd already. */
#pragma once

#include <jansson.h>

#include "rules/policy.h"

struct fleet_file_entry {
    const char *id, *gateway;
    json_t *definition; /* as the API takes it */
    unsigned line;
};

struct fleet_file {
    struct policy **policies;
    size_t policy_count;
    struct fleet_file_entry *sandboxes;
    size_t sandbox_count;
    struct arena arena;
};

/* Errors start with the line. `file` is to be freed also after a failure. */
MUST_CHECK bool fleet_file_parse(struct fleet_file *file, struct slice text, struct error *error);
void fleet_file_free(struct fleet_file *file);
