/* Keeping each guest port either attached to its sandbox or sealed.
 *
 * A guest port is one that a sandbox names, that `bridge.ports` matches, or that someone has put on
 * the bridge. It is always sealed first, so no step on the way to attaching it lets a frame by.
 *
 * A port whose sandboxes have VLANs is attached with no seat of its own, so that nothing marks what
 * it brings, and each VLAN gets an interface that is attached like any port. That interface
 * lasts only while its trunk stays attached, so none is ever found on another device. */
#pragma once

#include "bridge/links.h"
#include "bridge/seat.h"

/* Postern's own interfaces for VLANs: a hash of the port's name, and the tag. */
#define VLAN_LINK_FORMAT "pv%08x.%u"
bool ports_is_vlan_name(const char *name);

struct ports {
    struct netlink *netlink;
    const struct config *config;
    uint32_t bridge_index;
    bool may_attach;

    struct map places; /* the interfaces that seats need, by name */
    uint64_t last_serial;
    struct map states; /* by interface index */
};

void ports_free(struct ports *ports);

/* Whether the interface is a guest port, or would be under `config`. */
bool ports_claim(const struct ports *ports, const struct config *config, const struct link *link);

/* Borrows `seat`, also after a failure, and attaches its port if that is there. It may be tried
 * again. */
MUST_CHECK bool ports_add_seat(struct ports *ports, struct seat *seat, struct error *error);

/* Seals its port, unless others sit there. */
MUST_CHECK bool ports_remove_seat(struct ports *ports, struct seat *seat, struct error *error);

/* Brings an interface, or all of them, to the state that it should have. One that has gone, or goes
 * meanwhile, is no failure. */
MUST_CHECK bool ports_update(struct ports *ports, uint32_t index, struct error *error);
MUST_CHECK bool ports_update_all(struct ports *ports, struct error *error);

/* The filter that the interface should have. False if it is no guest port. */
MUST_CHECK bool ports_filter_of(const struct ports *ports, const struct link *link,
                                enum link_filter *out);

bool ports_is_attached(const struct ports *ports, const struct seat *seat);
