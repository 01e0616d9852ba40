#include "bridge/ports.h"

#include <errno.h>
#include <stdlib.h>

#include "base/alloc.h"

struct port_state {
    uint32_t mark; /* of the seat that it is attached to; 0 when sealed */
    bool is_member;
};

void ports_free(struct ports *ports)
{
    map_free(&ports->seats, NULL);
    map_free(&ports->states, free);
}

static struct seat *seat_on(const struct ports *ports, const struct link *link)
{
    return map_get(&ports->seats, slice_of(link->name));
}

static bool is_member(const struct ports *ports, const struct link *link)
{
    return link->master && link->master == ports->bridge_index;
}

static bool is_uplink(const struct ports *ports, const struct link *link)
{
    return ports->config->bridge.uplink && !strcmp(link->name, ports->config->bridge.uplink);
}

bool ports_claim(const struct ports *ports, const struct config *config, const struct link *link)
{
    if (is_uplink(ports, link) || !strcmp(link->name, "lo") ||
        !strcmp(link->name, config->bridge.name))
        return false;
    return seat_on(ports, link) || is_member(ports, link) ||
           (!link->master && config_offers_port(config, link->name));
}

static bool seal(struct ports *ports, const struct link *link)
{
    link_silence(link->name, true);
    return link_set_filter(ports->netlink, link->index, FILTER_DROP_ALL) &&
           (!is_member(ports, link) || link_isolate(ports->netlink, link->index));
}

static bool attach(struct ports *ports, const struct link *link, struct seat *seat)
{
    struct netlink *netlink = ports->netlink;
    seat->link = link->index;
    return link_set_master(netlink, link->index, ports->bridge_index) &&
           link_isolate(netlink, link->index) && link_pin_mac(netlink, link->index, &seat->mac) &&
           link_set_filter(netlink, link->index, FILTER_DROP_LINK_LOCAL) &&
           link_set_up(netlink, link->index, true);
}

static void forget(struct ports *ports, uint32_t index)
{
    free(map_remove(&ports->states, MAP_KEY(index)));
}

static bool update(struct ports *ports, const struct link *link, struct error *error)
{
    if (is_uplink(ports, link) && is_member(ports, link)) {
        report("the uplink %s was put on the bridge; taking it off", link->name);
        return link_set_master(ports->netlink, link->index, 0) ||
               FAIL_ERRNO(error, "cannot take %s off the bridge", link->name);
    }
    const struct port_state *known = map_get(&ports->states, MAP_KEY(link->index));
    if (!ports_claim(ports, ports->config, link) && !(known && known->mark))
        return true;

    struct seat *seat = ports->may_attach ? seat_on(ports, link) : NULL;
    uint32_t mark = seat ? seat->mark : 0;
    if (known && known->mark == mark && known->is_member == is_member(ports, link))
        return true;

    forget(ports, link->index);
    if (!seal(ports, link) || (seat && !attach(ports, link, seat)))
        return errno == ENODEV || FAIL_ERRNO(error, "cannot set up the port %s%s", link->name,
                                             errno == EXFULL ? ", since a bridge takes 1,023" : "");

    struct port_state *state = NEW(struct port_state);
    *state = (struct port_state){mark, seat || is_member(ports, link)};
    map_put(&ports->states, MAP_KEY(link->index), state);
    return true;
}

bool ports_update(struct ports *ports, uint32_t index, struct error *error)
{
    struct link link;
    if (link_get(ports->netlink, index, NULL, &link))
        return update(ports, &link, error);
    bool is_gone = errno == ENODEV;
    forget(ports, index);
    return is_gone || FAIL(error, "cannot look at interface %u", index);
}

bool ports_update_all(struct ports *ports, struct error *error)
{
    struct buffer list = {0};
    bool ok = links_list(ports->netlink, &list) || FAIL_ERRNO(error, "cannot list the interfaces");

    /* One port's failure must not leave the next one open. */
    const struct link *links = (void *)list.data;
    for (size_t i = 0; i < buffer_len(&list) / sizeof *links; i++)
        ok &= update(ports, &links[i], error);
    buffer_free(&list);
    return ok;
}

bool ports_add_seat(struct ports *ports, struct seat *seat, struct error *error)
{
    struct link link;
    map_put(&ports->seats, slice_of(seat->port), seat);
    if (link_get(ports->netlink, 0, seat->port, &link))
        return update(ports, &link, error);
    return errno == ENODEV || FAIL_ERRNO(error, "cannot look for the port %s", seat->port);
}

bool ports_remove_seat(struct ports *ports, const struct seat *seat, struct error *error)
{
    map_remove(&ports->seats, slice_of(seat->port));
    if (!seat->link)
        return true;
    link_unpin_mac(ports->netlink, seat->link, &seat->mac);
    return ports_update(ports, seat->link, error);
}

bool ports_is_attached(const struct ports *ports, const struct seat *seat)
{
    const struct port_state *state = map_get(&ports->states, MAP_KEY(seat->link));
    return state && state->mark == seat->mark;
}
