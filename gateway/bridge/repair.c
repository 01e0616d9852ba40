/* Putting back the filters, routes and routing rules that another program has removed. Network
 * managers clear what they did not make. The kernel guards the nftables tables itself. */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "bridge/numbers.h"
#include "bridge/state.h"

bool repair_mute_additions(struct netlink *monitor)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_type)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htons(RTM_NEWQDISC), 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htons(RTM_NEWTFILTER), 1, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog program = {COUNT_OF(steps), steps};
    return setsockopt(mnl_socket_get_fd(monitor->socket), SOL_SOCKET, SO_ATTACH_FILTER, &program,
                      sizeof program) == 0;
}

/* False if the interface is not one of Postern's, has gone, or cannot be given its filters. */
static bool restore_filters(struct bridge *bridge, const struct link *link)
{
    struct netlink *netlink = &bridge->netlink;
    enum link_filter filter = FILTER_DROP_UNMARKED;
    bool is_bridge = link->index == bridge_index(bridge);
    if (!is_bridge && !ports_filter_of(&bridge->ports, link, &filter))
        return false;
    if (link_set_filter(netlink, link->index, filter) &&
        (!is_bridge || link_set_filter(netlink, link->index, FILTER_DROP_UNMARKED_OUTPUT)))
        return true;
    if (errno != ENODEV)
        report("cannot put back the filter of %s: %s", link->name, strerror(errno));
    return false;
}

static void on_filter_removed(struct bridge *bridge, const struct tcmsg *header)
{
    struct link link;
    if (TC_H_MAJ(header->tcm_parent) == TC_H_MAJ(TC_H_CLSACT) && header->tcm_parent != TC_H_ROOT &&
        link_get(&bridge->netlink, (uint32_t)header->tcm_ifindex, NULL, &link) &&
        restore_filters(bridge, &link))
        report("another program removed a filter from %s; Postern's are in place", link.name);
}

/* A rule's header has the size of a route's, and names its table in the same attribute. */
static bool is_our_routing(const struct bridge *bridge, const struct nlmsghdr *message)
{
    size_t size = sizeof(struct rtmsg);
    return netlink_attribute_u32(message, size, RTA_TABLE) == ROUTING_TABLE ||
           (message->nlmsg_type == RTM_DELROUTE &&
            netlink_attribute_u32(message, size, RTA_OIF) == bridge_index(bridge));
}

void repair_on_event(struct bridge *bridge, const struct nlmsghdr *message)
{
    uint16_t type = message->nlmsg_type;
    if (message->nlmsg_pid == mnl_socket_get_portid(bridge->netlink.socket))
        return;
    if (type == RTM_DELQDISC || type == RTM_DELTFILTER)
        on_filter_removed(bridge, mnl_nlmsg_get_payload(message));
    else if (type == RTM_DELROUTE || type == RTM_DELRULE)
        bridge->must_reroute |= is_our_routing(bridge, message);
}

static void restore_routes(struct bridge *bridge)
{
    bridge->must_reroute = false;
    if (!routes_add_capture(&bridge->netlink, bridge->config))
        report("cannot put back the routing rules: %s", strerror(errno));
    map_each(entry, &bridge->seats) {
        const struct seat *seat = entry->value;
        if (!routes_add_guest(&bridge->netlink, bridge_index(bridge), seat) && errno != EEXIST)
            report("cannot put back the route to %s: %s", address_text(&seat->address).text,
                   strerror(errno));
    }
}

void repair_routes(struct bridge *bridge)
{
    if (!bridge->must_reroute || bridge->has_failed)
        return;
    restore_routes(bridge);
    report("another program removed routes or routing rules; Postern's are in place");
}

void repair_all(struct bridge *bridge)
{
    if (bridge->has_failed)
        return;
    struct buffer list = {0};
    if (!links_list(&bridge->netlink, &list))
        report("cannot list the interfaces: %s", strerror(errno));
    const struct link *links = (void *)list.data;
    for (size_t i = 0; links && i < buffer_len(&list) / sizeof *links; i++)
        restore_filters(bridge, &links[i]);
    buffer_free(&list);
    restore_routes(bridge);
}
