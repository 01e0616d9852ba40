/* Sandboxes coming onto the wire and leaving it. The port opens last and closes first. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "bridge/numbers.h"
#include "bridge/state.h"

uint32_t bridge_mark_after(uint32_t mark)
{
    return MARK_BASE | ((mark + 1) & ~MARK_MASK);
}

bool bridge_is_attached(const struct bridge *bridge, uint32_t mark)
{
    const struct seat *seat = map_get(&bridge->seats, MAP_KEY(mark));
    return seat && ports_is_attached(&bridge->ports, seat);
}

bool bridge_check_seat(struct bridge *bridge, const struct sandbox_spec *sandbox,
                       struct objection *objection)
{
    struct link link;
    struct error error;
    if (!sandbox->port)
        return true;
    if (networks_contain(bridge_own_networks(bridge), &sandbox->address) ||
        map_get(&bridge->survey.routers, MAP_KEY(sandbox->address)))
        return OBJECT(objection, "address", "the address %s is this host's own, or its router's",
                      address_text(&sandbox->address).text);
    return !link_get(&bridge->netlink, 0, sandbox->port, &link) ||
           bridge_check_port(bridge, &link, &error) || OBJECT(objection, "port", "%s", error.text);
}

void bridge_unseat(struct bridge *bridge, uint32_t mark)
{
    struct error error;
    struct seat *seat = map_remove(&bridge->seats, MAP_KEY(mark));
    if (!seat)
        return;
    if (!ports_remove_seat(&bridge->ports, seat, &error))
        report("%s", error.text);
    if (!ruleset_remove_seat(bridge->ruleset, seat, &error))
        report("%s", error.text);
    routes_remove_guest(&bridge->netlink, bridge_index(bridge), seat);
    free(seat);
}

bool bridge_seat(struct bridge *bridge, uint32_t mark, const struct sandbox_spec *sandbox,
                 struct error *error)
{
    if (!sandbox->port)
        return true;
    struct seat *seat = map_get(&bridge->seats, MAP_KEY(mark));
    if (seat)
        return ports_is_attached(&bridge->ports, seat) ||
               ports_add_seat(&bridge->ports, seat, error);

    seat = NEW(struct seat);
    *seat = (struct seat){.mark = mark, .mac = sandbox->mac, .address = sandbox->address};
    snprintf(seat->port, sizeof seat->port, "%s", sandbox->port);
    if (!(routes_add_guest(&bridge->netlink, bridge_index(bridge), seat) ||
          FAIL_ERRNO(error, "cannot add a route to %s, sandbox %s",
                     address_text(&seat->address).text, sandbox->id)) ||
        !ruleset_add_seat(bridge->ruleset, seat, error)) {
        routes_remove_guest(&bridge->netlink, bridge_index(bridge), seat);
        free(seat);
        return false;
    }
    map_put(&bridge->seats, MAP_KEY(mark), seat);
    return ports_add_seat(&bridge->ports, seat, error);
}
