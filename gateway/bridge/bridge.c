#include "bridge/bridge.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "bridge/numbers.h"
#include "bridge/state.h"

enum {
    READS_PER_TURN = 64
};

uint32_t bridge_index(const struct bridge *bridge)
{
    return bridge->ports.bridge_index;
}

const struct intake *bridge_intake(const struct bridge *bridge)
{
    return &bridge->intake;
}

struct networks bridge_own_networks(const struct bridge *bridge)
{
    return survey_own(host_outpost ? &bridge->host.survey : &bridge->survey);
}

static bool check_existing_bridge(struct bridge *bridge, struct error *error)
{
    const char *name = bridge->config->bridge.name;
    struct link link;
    if (!link_get(&bridge->netlink, 0, name, &link))
        return errno == ENODEV || FAIL_ERRNO(error, "cannot look for %s", name);
    if (memcmp(&link.mac, &bridge_mac, sizeof link.mac) != 0)
        return FAIL(error, "%s exists, and Postern did not make it; remove it or set bridge.name",
                    name);
    bridge->ports.bridge_index = link.index;
    return true;
}

bool bridge_check_port(const struct bridge *bridge, const struct link *link, struct error *error)
{
    if (link->master && link->master == bridge_index(bridge))
        return true;
    if (link->master)
        return FAIL(error, "the guest port %s already belongs to another bridge or bond",
                    link->name);
    if (map_get(&bridge->survey.in_use, MAP_KEY(link->index)))
        return FAIL(
            error,
            "%s would be a guest port, but has an IPv4 address or a router; remove that, or "
            "if it is the uplink, name it in bridge.uplink",
            link->name);
    return true;
}

bool bridge_check(struct bridge *bridge, const struct config *config, struct error *error)
{
    struct buffer list = {0};
    bool ok =
        links_list(&bridge->netlink, &list) || FAIL_ERRNO(error, "cannot list the interfaces");
    const struct link *links = (void *)list.data;
    for (size_t i = 0; ok && i < buffer_len(&list) / sizeof *links; i++)
        ok = !ports_claim(&bridge->ports, config, &links[i]) ||
             bridge_check_port(bridge, &links[i], error);
    buffer_free(&list);
    return ok;
}

void bridge_reconfigure(struct bridge *bridge, const struct config *config)
{
    struct error error;
    if (memcmp(&bridge->config->caps, &config->caps, sizeof config->caps) != 0 &&
        !ruleset_set_caps(bridge->ruleset, &config->caps, &error))
        report("%s", error.text);
    bridge->config = bridge->ports.config = config;
    if (!ports_update_all(&bridge->ports, &error))
        report("%s", error.text);
}

struct bridge *bridge_plan(struct loop *loop, const struct config *config,
                           const struct bridge_events *events, void *owner, struct error *error)
{
    struct bridge *bridge = NEW(struct bridge);
    bridge->loop = loop;
    bridge->config = config;
    bridge->events = events;
    bridge->owner = owner;
    bridge->ports = (struct ports){.netlink = &bridge->netlink, .config = config};

    /* Subscribing before looking means that no change falls between the two. */
    bool can_look = netlink_open(&bridge->monitor, NETLINK_ROUTE,
                                 RTMGRP_LINK | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE |
                                     RTMGRP_IPV4_RULE | RTMGRP_TC) &&
                    repair_mute_additions(&bridge->monitor) &&
                    netlink_open(&bridge->netlink, NETLINK_ROUTE, 0) &&
                    survey_take(&bridge->netlink, &bridge->survey);
    if (!can_look)
        error_set_errno(error, "cannot read the host's routes");
    if (can_look && check_existing_bridge(bridge, error) && bridge_check(bridge, config, error) &&
        (!host_outpost || host_follow(bridge, error)))
        return bridge;
    bridge_close(bridge);
    return NULL;
}

static void check_bridge_stands(struct bridge *bridge)
{
    struct link link;
    if (!link_get(&bridge->netlink, bridge_index(bridge), NULL, &link) || !link.is_up)
        bridge->has_failed =
            !FAIL(&bridge->failure, "%s was removed or taken down", bridge->config->bridge.name);
}

/* An event says only where to look: by now it may be stale, or an echo of our own change. */
static int on_event(const struct nlmsghdr *message, void *context)
{
    struct bridge *bridge = context;
    repair_on_event(bridge, message);
    if (message->nlmsg_type == RTM_NEWROUTE || message->nlmsg_type == RTM_DELROUTE) {
        const struct rtmsg *route = mnl_nlmsg_get_payload(message);
        bridge->must_survey |= route->rtm_table == RT_TABLE_LOCAL;
    } else if (message->nlmsg_type == RTM_NEWLINK || message->nlmsg_type == RTM_DELLINK) {
        uint32_t index = (uint32_t)((struct ifinfomsg *)mnl_nlmsg_get_payload(message))->ifi_index;
        struct error error;
        if (index == bridge_index(bridge))
            check_bridge_stands(bridge);
        else if (!ports_update(&bridge->ports, index, &error))
            report("%s", error.text);
    }
    return MNL_CB_OK;
}

static void catch_up(struct bridge *bridge)
{
    struct error error;
    bridge->must_survey = true;
    check_bridge_stands(bridge);
    if (!ports_update_all(&bridge->ports, &error))
        report("%s", error.text);
    repair_all(bridge);
}

static void seal_ports(struct bridge *bridge)
{
    struct error error;
    bridge->ports.may_attach = false;
    if (!ports_update_all(&bridge->ports, &error))
        report("%s", error.text);
}

void bridge_give_up(struct bridge *bridge)
{
    bridge->has_failed = true;
    seal_ports(bridge);
    bridge->events->on_broken(bridge->owner, &bridge->failure);
}

static void on_monitor(void *context, int events)
{
    (void)events;
    struct bridge *bridge = context;
    alignas(struct nlmsghdr) char bytes[32768];
    bool has_missed_events = false;
    /* After an overrun the kernel reports no other until the queue has been emptied. */
    for (int i = 0; i < READS_PER_TURN || has_missed_events; i++) {
        ssize_t len = mnl_socket_recvfrom(bridge->monitor.socket, bytes, sizeof bytes);
        if (len < 0 && errno != ENOBUFS)
            break;
        has_missed_events |= len < 0;
        if (!has_missed_events)
            mnl_cb_run(bytes, (size_t)len, 0, 0, on_event, bridge);
    }
    if (has_missed_events)
        catch_up(bridge);
    repair_routes(bridge);

    if (bridge->must_survey && !survey_take(&bridge->netlink, &bridge->survey))
        bridge->has_failed = !FAIL_ERRNO(&bridge->failure, "cannot read the host's routes");
    if (bridge->has_failed) {
        bridge_give_up(bridge);
    } else if (bridge->must_survey) {
        bridge->must_survey = false;
        bridge->events->on_own_networks(bridge->owner);
    }
}

static bool sysctl_is(const char *path, struct slice value)
{
    struct buffer text = {0};
    struct error ignored;
    bool is_so = file_read(path, KIB, &text, &ignored) && slice_equal(buffer_view(&text), value);
    buffer_free(&text);
    return is_so;
}

/* Makes an accepted socket carry its SYN's mark. It does nothing for connections without one. */
static bool enable_mark_inheritance(struct error *error)
{
    static const char path[] = "/proc/sys/net/ipv4/tcp_fwmark_accept";
    if (!sysctl_is("/proc/sys/net/ipv4/conf/all/arp_ignore", S("0\n")))
        report("net.ipv4.conf.all.arp_ignore is not 0, so guests may get no answer to ARP");
    if (sysctl_is(path, S("1\n")))
        return true;
    return file_overwrite(path, S("1"), error);
}

static bool make_bridge(struct bridge *bridge, struct error *error)
{
    struct netlink *netlink = &bridge->netlink;
    const char *name = bridge->config->bridge.name;
    struct link link;
    if ((!bridge_index(bridge) && !link_add_bridge(netlink, name, &bridge_mac)) ||
        !link_get(netlink, 0, name, &link))
        return FAIL_ERRNO(error, "cannot make the bridge %s", name);
    bridge->ports.bridge_index = link.index;
    link_silence(name, false);

    /* Taking it down clears the routes and neighbours that an earlier run left. */
    bool ok = link_set_filter(netlink, link.index, FILTER_DROP_UNMARKED) &&
              link_set_filter(netlink, link.index, FILTER_DROP_UNMARKED_OUTPUT) &&
              link_set_up(netlink, link.index, false) && link_set_up(netlink, link.index, true) &&
              link_set_up(netlink, LOOPBACK_INDEX, true) &&
              routes_add_capture(netlink, bridge->config);
    return ok || FAIL_ERRNO(error, "cannot set up the bridge %s", name);
}

bool bridge_build(struct bridge *bridge, unsigned workers, struct error *error)
{
    bridge->ruleset = ruleset_open(error);
    if (!bridge->ruleset || !ports_update_all(&bridge->ports, error) ||
        !make_bridge(bridge, error) || !enable_mark_inheritance(error) ||
        !intake_open(&bridge->intake, workers, &bridge->config->dhcp, error) ||
        !ruleset_load(bridge->ruleset, bridge->config, &bridge->intake, error))
        return false;

    int fd = fcntl(mnl_socket_get_fd(bridge->monitor.socket), F_DUPFD_CLOEXEC, 0);
    bridge->watch = fd < 0 ? NULL : watch_open(bridge->loop, fd, UV_READABLE, on_monitor, bridge);
    return bridge->watch || FAIL_ERRNO(error, "cannot watch for new interfaces");
}

void bridge_allow_attaching(struct bridge *bridge)
{
    bridge->ports.may_attach = true;
}

void bridge_close(struct bridge *bridge)
{
    if (!bridge)
        return;
    /* Without the tables, what is there may be another Postern's. */
    if (bridge->ruleset) {
        seal_ports(bridge);
        routes_remove_capture(&bridge->netlink, bridge->config);
    }
    watch_close(bridge->watch);
    host_close(&bridge->host);
    ruleset_close(bridge->ruleset);
    intake_close(&bridge->intake);
    ports_free(&bridge->ports);
    map_free(&bridge->seats, seat_free);
    survey_free(&bridge->survey);
    netlink_close(&bridge->monitor);
    netlink_close(&bridge->netlink);
    free(bridge);
}
