#include "bridge/veth.h"

#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <netinet/ether.h>

#include "bridge/links.h"
#include "bridge/numbers.h"

enum {
    PREFIX_BITS = 24,
    FIRST_NEAR_INDEX = 100
};

static void put_far_end(struct nlmsghdr *message, int far, const char *mac)
{
    struct nlattr *peer = mnl_attr_nest_start(message, VETH_INFO_PEER);
    mnl_nlmsg_put_extra_header(message, sizeof(struct ifinfomsg));
    mnl_attr_put_strz(message, IFLA_IFNAME, "eth0");
    mnl_attr_put_u32(message, IFLA_NET_NS_FD, (uint32_t)far);
    if (mac)
        mnl_attr_put(message, IFLA_ADDRESS, ETH_ALEN, ether_aton(mac));
    mnl_attr_nest_end(message, peer);
}

static bool add(struct netlink *netlink, const char *name, int far, const char *mac)
{
    /* If the ends had the same index, the kernel could take a second to notice their carrier. */
    struct link_draft draft =
        link_draft_begin(netlink, name, "veth", FIRST_NEAR_INDEX + (uint32_t)far);
    put_far_end(draft.message, far, mac);
    link_draft_end(&draft);
    return netlink_call(netlink, NULL, NULL);
}

bool veth_add(const char *name, int far_namespace, const char *far_mac, struct error *error)
{
    struct netlink netlink = {0};
    bool ok =
        (netlink_open(&netlink, NETLINK_ROUTE, 0) && add(&netlink, name, far_namespace, far_mac)) ||
        FAIL_ERRNO(error, "cannot make the veth pair %s", name);
    netlink_close(&netlink);
    return ok;
}

static void put_address(struct nlmsghdr *message, uint16_t type, const char *text)
{
    struct address address;
    bool is_address = address_parse(&address, slice_of(text));
    assert(is_address);
    struct slice bytes = address_bytes(&address);
    mnl_attr_put(message, type, bytes.len, bytes.data);
}

static bool add_address(struct netlink *netlink, uint32_t index, const char *address)
{
    struct ifaddrmsg header = {
        .ifa_family = AF_INET, .ifa_prefixlen = PREFIX_BITS, .ifa_index = index};
    put_address(netlink_begin(netlink, RTM_NEWADDR, NLM_F_CREATE, &header, sizeof header),
                IFA_LOCAL, address);
    return netlink_call(netlink, NULL, NULL);
}

static bool add_default_route(struct netlink *netlink, const char *router)
{
    struct rtmsg header = {.rtm_family = AF_INET,
                           .rtm_table = RT_TABLE_MAIN,
                           .rtm_protocol = RTPROT_STATIC,
                           .rtm_type = RTN_UNICAST};
    put_address(netlink_begin(netlink, RTM_NEWROUTE, NLM_F_CREATE, &header, sizeof header),
                RTA_GATEWAY, router);
    return netlink_call(netlink, NULL, NULL);
}

bool veth_configure(const char *name, const char *address, const char *router, struct error *error)
{
    struct netlink netlink = {0};
    struct link link;
    link_silence(name, false);
    bool ok =
        netlink_open(&netlink, NETLINK_ROUTE, 0) && link_get(&netlink, 0, name, &link) &&
        link_set_up(&netlink, LOOPBACK_INDEX, true) && add_address(&netlink, link.index, address) &&
        link_set_up(&netlink, link.index, true) && (!router || add_default_route(&netlink, router));
    if (!ok)
        error_set_errno(error, "cannot give %s its address", name);
    netlink_close(&netlink);
    return ok;
}

void veth_settle(const char *name)
{
    struct netlink netlink = {0};
    if (netlink_open(&netlink, NETLINK_ROUTE, 0))
        link_settle(&netlink, 0, name);
    netlink_close(&netlink);
}
