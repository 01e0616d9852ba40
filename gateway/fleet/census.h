/* Which gateways enforce what is in etcd, by their own reports. */
#pragma once

#include "fleet/session.h"

struct census_request {
    const char *const *gateways; /* NULL for all */
    size_t gateway_count;
    int64_t revision; /* changes after it do not count; 0 for the one that is first read */
    uint64_t wait_ms; /* for those that lag */
};

/* As `postern fleet status --json` prints it. The caller releases it. */
json_t *census_take(struct session *session, const struct census_request *request,
                    struct error *error);
