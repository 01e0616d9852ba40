/* Which addresses a request may be sent to, whatever its name resolved to. */
#pragma once

#include "rules/judge.h"

/* It borrows everything. */
struct guard {
    struct networks allowed; /* upstream.networks */
    struct networks own;     /* the appliance's addresses */
    struct network pool;
    uint16_t control_port;    /* of the API's TCP listener, or 0 */
    const struct map *guests; /* keyed by `struct address` */
};

/* Public addresses pass. Others need `allowed`, or the networks of a rule that matches the whole
 * request; loopback, link-local, metadata and the appliance's own need the latter. Guests, the DNS
 * pool, the control API and what is not unicast never pass. With no policy, all others do. */
bool guard_permits(const struct guard *guard, const struct policy *policy,
                   const struct request *request, const struct address *address);
