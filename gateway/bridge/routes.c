#include "bridge/routes.h"

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

#include "bridge/numbers.h"

enum {
    RULE_PRIORITY = 1
};

/* Naming the interface keeps a rule out of the check of a packet's source, which can see marks. */
struct capture {
    const char *from; /* "lo" stands for the host itself */
    uint32_t mark, mask;
};

enum {
    CAPTURES_MAX = 3
};

static size_t list_captures(const struct config *config, struct capture out[CAPTURES_MAX])
{
    out[0] = (struct capture){config->bridge.name, MARK_BASE, MARK_MASK};
    out[1] = (struct capture){"lo", MARK_FROM_HOST, UINT32_MAX};
    out[2] = (struct capture){config->bridge.uplink, MARK_FROM_UPLINK, UINT32_MAX};
    return config->bridge.uplink ? 3 : 2;
}

static void begin_rule(struct netlink *netlink, uint16_t type, uint16_t flags,
                       const struct capture *capture)
{
    struct fib_rule_hdr header = {.family = AF_INET, .action = FR_ACT_TO_TBL};
    struct nlmsghdr *message = netlink_begin(netlink, type, flags, &header, sizeof header);
    mnl_attr_put_u32(message, FRA_PRIORITY, RULE_PRIORITY);
    mnl_attr_put_strz(message, FRA_IIFNAME, capture->from);
    mnl_attr_put_u32(message, FRA_FWMARK, capture->mark);
    mnl_attr_put_u32(message, FRA_FWMASK, capture->mask);
    mnl_attr_put_u32(message, FRA_TABLE, ROUTING_TABLE);
}

static void begin_local_route(struct netlink *netlink, uint16_t type, uint16_t flags)
{
    struct rtmsg header = {.rtm_family = AF_INET,
                           .rtm_protocol = RTPROT_STATIC,
                           .rtm_scope = RT_SCOPE_HOST,
                           .rtm_type = RTN_LOCAL};
    struct nlmsghdr *message = netlink_begin(netlink, type, flags, &header, sizeof header);
    mnl_attr_put_u32(message, RTA_TABLE, ROUTING_TABLE);
    mnl_attr_put_u32(message, RTA_OIF, LOOPBACK_INDEX);
}

bool routes_add_capture(struct netlink *netlink, const struct config *config)
{
    begin_local_route(netlink, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE);
    bool ok = netlink_call(netlink, NULL, NULL);
    struct capture captures[CAPTURES_MAX];
    for (size_t i = list_captures(config, captures); ok && i-- > 0;) {
        begin_rule(netlink, RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, &captures[i]);
        ok = netlink_ensure(netlink);
    }
    return ok;
}

void routes_remove_capture(struct netlink *netlink, const struct config *config)
{
    bool is_gone = true;
    struct capture captures[CAPTURES_MAX];
    for (size_t i = list_captures(config, captures); i-- > 0;) {
        begin_rule(netlink, RTM_DELRULE, 0, &captures[i]);
        is_gone &= netlink_call(netlink, NULL, NULL);
    }
    begin_local_route(netlink, RTM_DELROUTE, 0);
    is_gone &= netlink_call(netlink, NULL, NULL);
    (void)is_gone; /* what stays matches only marks that nothing sets any more */
}

static bool change_neighbour(struct netlink *netlink, uint16_t type, uint16_t flags,
                             uint32_t bridge, const struct seat *seat)
{
    struct slice bytes = address_bytes(&seat->address);
    struct ndmsg neighbour = {
        .ndm_family = AF_INET, .ndm_ifindex = (int)bridge, .ndm_state = NUD_PERMANENT};
    struct nlmsghdr *message = netlink_begin(netlink, type, flags, &neighbour, sizeof neighbour);
    mnl_attr_put(message, NDA_DST, bytes.len, bytes.data);
    mnl_attr_put(message, NDA_LLADDR, sizeof seat->mac, &seat->mac);
    return netlink_call(netlink, NULL, NULL);
}

static bool change_route(struct netlink *netlink, uint16_t type, uint16_t flags, uint32_t bridge,
                         const struct seat *seat)
{
    struct slice bytes = address_bytes(&seat->address);
    struct rtmsg route = {.rtm_family = AF_INET,
                          .rtm_dst_len = 32,
                          .rtm_table = RT_TABLE_MAIN,
                          .rtm_protocol = RTPROT_STATIC,
                          .rtm_scope = RT_SCOPE_LINK,
                          .rtm_type = RTN_UNICAST};
    struct nlmsghdr *message = netlink_begin(netlink, type, flags, &route, sizeof route);
    mnl_attr_put(message, RTA_DST, bytes.len, bytes.data);
    mnl_attr_put_u32(message, RTA_OIF, bridge);
    return netlink_call(netlink, NULL, NULL);
}

bool routes_add_guest(struct netlink *netlink, uint32_t bridge, const struct seat *seat)
{
    return change_neighbour(netlink, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, bridge, seat) &&
           change_route(netlink, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_EXCL, bridge, seat);
}

void routes_remove_guest(struct netlink *netlink, uint32_t bridge, const struct seat *seat)
{
    change_route(netlink, RTM_DELROUTE, 0, bridge, seat);
    change_neighbour(netlink, RTM_DELNEIGH, 0, bridge, seat);
}

static int note_route(const struct nlmsghdr *message, void *context)
{
    struct survey *survey = context;
    const struct rtmsg *route = mnl_nlmsg_get_payload(message);
    if (route->rtm_family != AF_INET && route->rtm_family != AF_INET6)
        return MNL_CB_OK;

    struct slice destination = netlink_attribute(message, sizeof *route, RTA_DST);
    struct slice router = netlink_attribute(message, sizeof *route, RTA_GATEWAY);
    uint32_t link = netlink_attribute_u32(message, sizeof *route, RTA_OIF);
    bool is_own = route->rtm_table == RT_TABLE_LOCAL && destination.len &&
                  (route->rtm_type == RTN_LOCAL || route->rtm_type == RTN_ANYCAST);
    bool is_v4 = route->rtm_family == AF_INET;

    if (is_own) {
        struct network own = {address_from_bytes(destination),
                              (uint8_t)(route->rtm_dst_len + (is_v4 ? 96 : 0))};
        buffer_add(&survey->own, slice_make(&own, sizeof own));
    }
    if (router.len) {
        struct address address = address_from_bytes(router);
        map_put(&survey->routers, MAP_KEY(address), survey);
    }
    if (router.len || (is_own && is_v4))
        map_put(&survey->in_use, MAP_KEY(link), survey);
    return MNL_CB_OK;
}

bool survey_take(struct netlink *netlink, struct survey *survey)
{
    survey_free(survey);
    netlink_begin(netlink, RTM_GETROUTE, NLM_F_DUMP, &(struct rtmsg){0}, sizeof(struct rtmsg));
    return netlink_call(netlink, note_route, survey);
}

void survey_free(struct survey *survey)
{
    buffer_free(&survey->own);
    map_free(&survey->routers, NULL);
    map_free(&survey->in_use, NULL);
}
