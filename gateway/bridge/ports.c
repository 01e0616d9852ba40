#include "bridge/ports.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"

/* An interface that should be attached, whether or not it is there. */
struct place {
    uint64_t serial;
    char name[LINK_NAME_MAX + 1];
    uint32_t index; /* of the interface that it was last attached through, or 0 */
    struct list seats;
    struct list vlans;

    struct place *trunk; /* if it is a VLAN's */
    struct node in_trunk;
    uint16_t vlan;
};

struct port_state {
    uint64_t attached; /* the serial of its place; 0 when sealed */
    char place[LINK_NAME_MAX + 1];
    bool is_member;
};

bool ports_is_vlan_name(const char *name)
{
    return fnmatch("pv????????.[1-9]*", name, 0) == 0;
}

void ports_free(struct ports *ports)
{
    map_free(&ports->places, free);
    map_free(&ports->states, free);
}

static struct place *place_of(const struct ports *ports, const struct link *link)
{
    return map_get(&ports->places, slice_of(link->name));
}

static bool is_attached(const struct ports *ports, const struct place *place)
{
    const struct port_state *state = map_get(&ports->states, MAP_KEY(place->index));
    return state && state->attached == place->serial;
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
    return place_of(ports, link) || is_member(ports, link) ||
           (!link->master && config_offers_port(config, link->name));
}

static bool seal(struct ports *ports, const struct link *link)
{
    link_silence(link->name, true);
    return link_set_filter(ports->netlink, link->index, FILTER_DROP_ALL) &&
           (!is_member(ports, link) || link_isolate(ports->netlink, link->index));
}

static bool attach(struct ports *ports, const struct link *link, struct place *place)
{
    struct netlink *netlink = ports->netlink;
    place->index = link->index;
    bool ok = link_set_master(netlink, link->index, ports->bridge_index) &&
              link_isolate(netlink, link->index);
    list_each(node, &place->seats)
        ok = ok &&
             link_pin_mac(netlink, link->index, &CONTAINER_OF(node, struct seat, in_place)->mac);
    if (!ok || !link_set_filter(netlink, link->index, FILTER_DROP_LINK_LOCAL) ||
        !link_set_up(netlink, link->index, true))
        return false;
    link_settle(netlink, link->index, NULL);
    link_settle(netlink, ports->bridge_index, NULL); /* its first port gives it its carrier */
    return true;
}

static void remove_vlan(struct ports *ports, struct place *place)
{
    link_remove(ports->netlink, 0, place->name);
    free(map_remove(&ports->states, MAP_KEY(place->index)));
    place->index = 0;
}

/* Returns the place that the interface was attached through, or NULL. */
static struct place *forget(struct ports *ports, uint32_t index)
{
    struct port_state *state = map_remove(&ports->states, MAP_KEY(index));
    struct place *place = state ? map_get(&ports->places, slice_of(state->place)) : NULL;
    if (place && (place->serial != state->attached || place->index != index))
        place = NULL;
    free(state);
    if (place) {
        list_each(node, &place->vlans)
            remove_vlan(ports, CONTAINER_OF(node, struct place, in_trunk));
    }
    return place;
}

static bool update_one(struct ports *ports, const struct link *link, struct error *error)
{
    if (is_uplink(ports, link) && is_member(ports, link)) {
        report("the uplink %s was put on the bridge; taking it off", link->name);
        return link_set_master(ports->netlink, link->index, 0) ||
               FAIL_ERRNO(error, "cannot take %s off the bridge", link->name);
    }
    const struct port_state *known = map_get(&ports->states, MAP_KEY(link->index));
    if (!ports_claim(ports, ports->config, link) && !(known && known->attached))
        return true;

    struct place *place = ports->may_attach ? place_of(ports, link) : NULL;
    if (ports_is_vlan_name(link->name) && !(place && place->index == link->index)) {
        /* It is an earlier run's, or this run is ending. */
        link_remove(ports->netlink, link->index, NULL);
        forget(ports, link->index);
        return true;
    }
    uint64_t serial = place ? place->serial : 0;
    if (known && known->attached == serial && known->is_member == is_member(ports, link))
        return true;

    forget(ports, link->index);
    if (!seal(ports, link) || (place && !attach(ports, link, place)))
        return errno == ENODEV || FAIL_ERRNO(error, "cannot set up the port %s%s", link->name,
                                             errno == EXFULL ? ", since a bridge takes 1,023" : "");

    struct port_state *state = NEW(struct port_state);
    *state = (struct port_state){serial, .is_member = place || is_member(ports, link)};
    memcpy(state->place, link->name, sizeof state->place);
    map_put(&ports->states, MAP_KEY(link->index), state);
    return true;
}

static bool update_vlan(struct ports *ports, struct place *place, struct error *error)
{
    struct link link;
    if (!ports->may_attach || !is_attached(ports, place->trunk) || is_attached(ports, place))
        return true;
    /* Making it again would be an event on the trunk, and so another try, without end. */
    if (place->index && link_get(ports->netlink, place->index, NULL, &link))
        return update_one(ports, &link, error);

    remove_vlan(ports, place);
    if (!link_add_vlan(ports->netlink, place->name, place->trunk->index, place->vlan) ||
        !link_get(ports->netlink, 0, place->name, &link))
        return errno == ENODEV ||
               FAIL_ERRNO(error, "cannot make VLAN %u on %s%s", place->vlan, place->trunk->name,
                          errno == EOPNOTSUPP ? ", which needs 802.1Q in the kernel" : "");
    place->index = link.index;
    return update_one(ports, &link, error);
}

/* A trunk brings its VLANs with it. */
static bool update(struct ports *ports, const struct link *link, struct error *error)
{
    struct place *place = place_of(ports, link);
    bool ok = update_one(ports, link, error);
    if (ok && place) {
        list_each(node, &place->vlans)
            ok &= update_vlan(ports, CONTAINER_OF(node, struct place, in_trunk), error);
    }
    return ok;
}

bool ports_update(struct ports *ports, uint32_t index, struct error *error)
{
    struct link link;
    if (link_get(ports->netlink, index, NULL, &link))
        return update(ports, &link, error);
    bool is_gone = errno == ENODEV;
    struct place *place = forget(ports, index);
    if (!is_gone)
        return FAIL(error, "cannot look at interface %u", index);
    return !place || !place->trunk || update_vlan(ports, place, error);
}

bool ports_update_all(struct ports *ports, struct error *error)
{
    struct buffer list = {0};
    bool ok = links_list(ports->netlink, &list) || FAIL_ERRNO(error, "cannot list the interfaces");

    /* One port's failure must not leave the next one open. */
    const struct link *links = (void *)list.data;
    for (size_t i = 0; links && i < buffer_len(&list) / sizeof *links; i++)
        ok &= update(ports, &links[i], error);
    buffer_free(&list);
    return ok;
}

static struct place *need_place(struct ports *ports, const char *name)
{
    struct place *place = map_get(&ports->places, slice_of(name));
    if (place)
        return place;
    place = NEW(struct place);
    place->serial = ++ports->last_serial;
    snprintf(place->name, sizeof place->name, "%s", name);
    list_init(&place->seats);
    list_init(&place->vlans);
    map_put(&ports->places, slice_of(name), place);
    return place;
}

static void take_place(struct ports *ports, struct seat *seat)
{
    struct place *place = seat->place = need_place(ports, seat->link);
    list_append(&place->seats, &seat->in_place);
    if (seat->vlan && !place->trunk) {
        place->trunk = need_place(ports, seat->port);
        place->vlan = seat->vlan;
        list_append(&place->trunk->vlans, &place->in_trunk);
    }
}

bool ports_add_seat(struct ports *ports, struct seat *seat, struct error *error)
{
    if (!seat->place)
        take_place(ports, seat);
    if (is_attached(ports, seat->place))
        return link_pin_mac(ports->netlink, seat->place->index, &seat->mac) || errno == ENODEV ||
               FAIL_ERRNO(error, "cannot set up the port %s", seat->port);

    struct link link;
    if (!link_get(ports->netlink, 0, seat->port, &link))
        return errno == ENODEV || FAIL_ERRNO(error, "cannot look for the port %s", seat->port);
    return update_one(ports, &link, error) &&
           (!seat->vlan || update_vlan(ports, seat->place, error));
}

/* Does nothing to a place that is still needed. */
static bool give_up(struct ports *ports, struct place *place, struct error *error)
{
    if (!list_is_empty(&place->seats) || !list_is_empty(&place->vlans))
        return true;
    uint32_t index = place->index;
    if (place->trunk)
        remove_vlan(ports, place);
    node_remove(&place->in_trunk);
    free(map_remove(&ports->places, slice_of(place->name)));
    return !index || ports_update(ports, index, error);
}

bool ports_remove_seat(struct ports *ports, struct seat *seat, struct error *error)
{
    struct place *place = seat->place;
    struct place *trunk = place->trunk;
    node_remove(&seat->in_place);
    if (place->index)
        link_unpin_mac(ports->netlink, place->index, &seat->mac);
    bool ok = give_up(ports, place, error);
    return (!trunk || give_up(ports, trunk, error)) && ok;
}

bool ports_filter_of(const struct ports *ports, const struct link *link, enum link_filter *out)
{
    const struct port_state *state = map_get(&ports->states, MAP_KEY(link->index));
    *out = state && state->attached ? FILTER_DROP_LINK_LOCAL : FILTER_DROP_ALL;
    return state && (state->attached || ports_claim(ports, ports->config, link));
}

bool ports_is_attached(const struct ports *ports, const struct seat *seat)
{
    const struct place *place = seat->place;
    return is_attached(ports, place) && (!place->trunk || is_attached(ports, place->trunk));
}
