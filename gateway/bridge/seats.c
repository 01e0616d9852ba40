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
    if (ports_is_vlan_name(sandbox->port))
        return OBJECT(objection, "port", "%s is named like Postern's own interfaces for VLANs",
                      sandbox->port);
    if (networks_contain(bridge_own_networks(bridge), &sandbox->address) ||
        map_get(&bridge->survey.routers, MAP_KEY(sandbox->address)))
        return OBJECT(objection, "address", "the address %s is this host's own, or its router's",
                      address_text(&sandbox->address).text);
    return !link_get(&bridge->netlink, 0, sandbox->port, &link) ||
           bridge_check_port(bridge, &link, &error) || OBJECT(objection, "port", "%s", error.text);
}

void seat_free(void *value)
{
    struct seat *seat = value;
    free(seat->doors.items);
    free(seat);
}

static bool has_door(struct doors doors, struct door door)
{
    for (size_t i = 0; i < doors.count; i++)
        if (doors.items[i].port == door.port && doors.items[i].is_for_host == door.is_for_host)
            return true;
    return false;
}

static bool set_doors(struct bridge *bridge, struct seat *seat, struct openings openings,
                      struct error *error)
{
    struct doors doors = {openings.count ? alloc_zeroed(openings.count * sizeof(struct door))
                                         : NULL};
    bool are_all_there = true;
    for (size_t i = 0; i < openings.count; i++) {
        struct door door = {openings.items[i].port, openings.items[i].is_from_host};
        if (!has_door(doors, door))
            doors.items[doors.count++] = door;
        are_all_there &= has_door(seat->doors, door);
    }
    bool ok = (are_all_there && doors.count == seat->doors.count) ||
              ruleset_replace_doors(bridge->ruleset, seat, doors, error);
    free(ok ? seat->doors.items : doors.items);
    if (ok)
        seat->doors = doors;
    return ok;
}

void bridge_unseat(struct bridge *bridge, uint32_t mark)
{
    struct error error;
    struct seat *seat = map_remove(&bridge->seats, MAP_KEY(mark));
    if (!seat)
        return;
    if (!ports_remove_seat(&bridge->ports, seat, &error))
        report("%s", error.text);
    if (!set_doors(bridge, seat, (struct openings){0}, &error))
        report("%s", error.text);
    if (!ruleset_remove_seat(bridge->ruleset, seat, &error))
        report("%s", error.text);
    routes_remove_guest(&bridge->netlink, bridge_index(bridge), seat);
    seat_free(seat);
}

/* With its route and its rules, but no port yet. */
static struct seat *make_seat(struct bridge *bridge, uint32_t mark,
                              const struct sandbox_spec *sandbox, struct error *error)
{
    struct seat *seat = NEW(struct seat);
    *seat = (struct seat){.mark = mark,
                          .vlan = sandbox->vlan,
                          .shares_link = sandbox->shares_port,
                          .mac = sandbox->mac,
                          .address = sandbox->address};
    snprintf(seat->port, sizeof seat->port, "%s", sandbox->port);
    if (seat->vlan)
        snprintf(seat->link, sizeof seat->link, VLAN_LINK_FORMAT,
                 (uint32_t)map_hash(slice_of(seat->port)), seat->vlan % 4096U);
    else
        memcpy(seat->link, seat->port, sizeof seat->link);

    if ((routes_add_guest(&bridge->netlink, bridge_index(bridge), seat) ||
         FAIL_ERRNO(error, "cannot add a route to %s, sandbox %s",
                    address_text(&seat->address).text, sandbox->id)) &&
        ruleset_add_seat(bridge->ruleset, seat, error)) {
        map_put(&bridge->seats, MAP_KEY(mark), seat);
        return seat;
    }
    routes_remove_guest(&bridge->netlink, bridge_index(bridge), seat);
    seat_free(seat);
    return NULL;
}

bool bridge_seat(struct bridge *bridge, uint32_t mark, const struct sandbox_spec *sandbox,
                 struct error *error)
{
    if (!sandbox->port)
        return true;
    struct seat *seat = map_get(&bridge->seats, MAP_KEY(mark));
    bool is_attached = seat && ports_is_attached(&bridge->ports, seat);
    if (!seat)
        seat = make_seat(bridge, mark, sandbox, error);
    return seat && (is_attached || ports_add_seat(&bridge->ports, seat, error)) &&
           set_doors(bridge, seat, sandbox->inbound, error);
}
