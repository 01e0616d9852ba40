/* Interfaces and their filters. On failure errno is the cause. */
#pragma once

#include "bridge/netlink.h"
#include "rules/config.h"

struct link {
    uint32_t index, master;
    char name[LINK_NAME_MAX + 1];
    struct mac mac;
    bool is_up;
};

/* Appends a `struct link` for each interface. */
MUST_CHECK bool links_list(struct netlink *netlink, struct buffer *links);

/* By index, or by name if that is not NULL. */
MUST_CHECK bool link_get(struct netlink *netlink, uint32_t index, const char *name,
                         struct link *out);

/* A request for a new interface. The attributes of its kind go between these two calls, and any
 * others after them. With 0 for `index`, the kernel chooses. */
struct link_draft {
    struct nlmsghdr *message;
    struct nlattr *info, *data;
};

struct link_draft link_draft_begin(struct netlink *netlink, const char *name, const char *kind,
                                   uint32_t index);
void link_draft_end(const struct link_draft *draft);

MUST_CHECK bool link_add_bridge(struct netlink *netlink, const char *name, const struct mac *mac);
MUST_CHECK bool link_add_vlan(struct netlink *netlink, const char *name, uint32_t trunk,
                              uint16_t vlan);

/* Likewise by index or by name. Does nothing if it is not there. */
void link_remove(struct netlink *netlink, uint32_t index, const char *name);

MUST_CHECK bool link_set_up(struct netlink *netlink, uint32_t index, bool is_up);
MUST_CHECK bool link_set_master(struct netlink *netlink, uint32_t index, uint32_t master);

/* Has the kernel act on a new carrier now. Left alone it may take a second, and drops frames
 * meanwhile. It does nothing before Linux 6.8. The link is named as for link_get(). */
void link_settle(struct netlink *netlink, uint32_t index, const char *name);

/* Stops a bridge port from learning, from being flooded to, and from reaching other such ports. */
MUST_CHECK bool link_isolate(struct netlink *netlink, uint32_t index);

/* Sends frames for `mac` to this bridge port alone. */
MUST_CHECK bool link_pin_mac(struct netlink *netlink, uint32_t index, const struct mac *mac);

/* Does nothing if the pin or the port is gone. */
void link_unpin_mac(struct netlink *netlink, uint32_t index, const struct mac *mac);

/* Turns IPv6 off on the interface, so that the host neither speaks it to guests nor hears it. A
 * port also has its sources checked, which none can pass while it has no address: that keeps the
 * host deaf to it if someone takes it off the bridge. These only add depth, so they may fail. */
void link_silence(const char *name, bool is_port);

/* Filters belong to the interface, so they hold when nftables is flushed or Postern dead.
 */
enum link_filter {
    FILTER_DROP_ALL,
    FILTER_DROP_LINK_LOCAL,      /* frames to 01:80:c2:00:*, which skip the bridge's prerouting */
    FILTER_DROP_UNMARKED,        /* whatever the ruleset has not vouched for */
    FILTER_DROP_UNMARKED_OUTPUT, /* the same on the way out, but for ARP */
};

/* Replaces the interface's filter in one step. */
MUST_CHECK bool link_set_filter(struct netlink *netlink, uint32_t index, enum link_filter filter);
