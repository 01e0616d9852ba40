/* Routes: the ones that Postern needs, and what the host's own say. On failure errno is the cause.
 */
#pragma once

#include "bridge/netlink.h"
#include "bridge/seat.h"

/* Makes every destination local for marked packets from the bridge. The kernel then answers a
 * guest's ARP for any address, and no guest packet is ever routed onward. It does the same for
 * packets that the ruleset has marked as inbound. */
MUST_CHECK bool routes_add_capture(struct netlink *netlink, const struct config *config);
void routes_remove_capture(struct netlink *netlink, const struct config *config);

/* The way back to a guest, which no ARP from the wire can change. */
MUST_CHECK bool routes_add_guest(struct netlink *netlink, uint32_t bridge, const struct seat *seat);

/* Removes as much of that as is there. */
void routes_remove_guest(struct netlink *netlink, uint32_t bridge, const struct seat *seat);

/* The zero value is empty. */
struct survey {
    struct buffer own;  /* of `struct network`: what is delivered to this host */
    struct map routers; /* keyed by `struct address` */
    struct map in_use;  /* keyed by index: interfaces with an IPv4 address or a router */
};

/* Replaces what `survey` held. */
MUST_CHECK bool survey_take(struct netlink *netlink, struct survey *survey);
void survey_free(struct survey *survey);

static inline struct networks survey_own(const struct survey *survey)
{
    return (struct networks){(void *)survey->own.data,
                             buffer_len(&survey->own) / sizeof(struct network)};
}
