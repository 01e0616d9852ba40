#include "bridge/links.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "base/file.h"
#include "bridge/numbers.h"

static struct nlmsghdr *begin(struct netlink *netlink, uint16_t type, uint16_t flags,
                              struct ifinfomsg header)
{
    return netlink_begin(netlink, type, flags, &header, sizeof header);
}

static int read_link(const struct nlmsghdr *message, void *out)
{
    const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);
    struct slice name = netlink_attribute(message, sizeof *header, IFLA_IFNAME);
    struct slice mac = netlink_attribute(message, sizeof *header, IFLA_ADDRESS);

    struct link *link = out;
    *link = (struct link){
        .index = (uint32_t)header->ifi_index,
        .master = netlink_attribute_u32(message, sizeof *header, IFLA_MASTER),
        .is_up = header->ifi_flags & IFF_UP,
    };
    snprintf(link->name, sizeof link->name, "%.*s", SLICE_ARG(name));
    if (mac.len == sizeof link->mac)
        memcpy(&link->mac, mac.data, mac.len);
    return MNL_CB_OK;
}

static int append_link(const struct nlmsghdr *message, void *links)
{
    struct link link;
    read_link(message, &link);
    buffer_add(links, slice_make(&link, sizeof link));
    return MNL_CB_OK;
}

bool links_list(struct netlink *netlink, struct buffer *links)
{
    begin(netlink, RTM_GETLINK, NLM_F_DUMP, (struct ifinfomsg){0});
    return netlink_call(netlink, append_link, links);
}

static void begin_about(struct netlink *netlink, uint16_t type, uint32_t index, const char *name)
{
    struct nlmsghdr *message = begin(netlink, type, 0, (struct ifinfomsg){.ifi_index = (int)index});
    if (name)
        mnl_attr_put_strz(message, IFLA_IFNAME, name);
}

bool link_get(struct netlink *netlink, uint32_t index, const char *name, struct link *out)
{
    begin_about(netlink, RTM_GETLINK, index, name);
    *out = (struct link){0};
    return netlink_call(netlink, read_link, out);
}

struct link_draft link_draft_begin(struct netlink *netlink, const char *name, const char *kind,
                                   uint32_t index)
{
    struct link_draft draft = {begin(netlink, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL,
                                     (struct ifinfomsg){.ifi_index = (int)index})};
    mnl_attr_put_strz(draft.message, IFLA_IFNAME, name);
    draft.info = mnl_attr_nest_start(draft.message, IFLA_LINKINFO);
    mnl_attr_put_strz(draft.message, IFLA_INFO_KIND, kind);
    draft.data = mnl_attr_nest_start(draft.message, IFLA_INFO_DATA);
    return draft;
}

void link_draft_end(const struct link_draft *draft)
{
    mnl_attr_nest_end(draft->message, draft->data);
    mnl_attr_nest_end(draft->message, draft->info);
}

bool link_add_bridge(struct netlink *netlink, const char *name, const struct mac *mac)
{
    struct link_draft draft = link_draft_begin(netlink, name, "bridge", 0);
    mnl_attr_put_u32(draft.message, IFLA_BR_STP_STATE, 0);
    mnl_attr_put_u8(draft.message, IFLA_BR_MCAST_SNOOPING, 0); /* it parses guests' packets */
    link_draft_end(&draft);
    mnl_attr_put(draft.message, IFLA_ADDRESS, sizeof *mac, mac);
    return netlink_call(netlink, NULL, NULL);
}

bool link_add_vlan(struct netlink *netlink, const char *name, uint32_t trunk, uint16_t vlan)
{
    struct link_draft draft = link_draft_begin(netlink, name, "vlan", 0);
    mnl_attr_put_u16(draft.message, IFLA_VLAN_ID, vlan);
    link_draft_end(&draft);
    mnl_attr_put_u32(draft.message, IFLA_LINK, trunk);
    return netlink_call(netlink, NULL, NULL);
}

void link_remove(struct netlink *netlink, uint32_t index, const char *name)
{
    begin_about(netlink, RTM_DELLINK, index, name);
    bool is_removed = netlink_call(netlink, NULL, NULL);
    (void)is_removed; /* one that stays is sealed, like any port without a seat */
}

bool link_set_up(struct netlink *netlink, uint32_t index, bool is_up)
{
    begin(netlink, RTM_SETLINK, 0,
          (struct ifinfomsg){
              .ifi_index = (int)index, .ifi_flags = is_up ? IFF_UP : 0, .ifi_change = IFF_UP});
    return netlink_call(netlink, NULL, NULL);
}

bool link_set_master(struct netlink *netlink, uint32_t index, uint32_t master)
{
    mnl_attr_put_u32(begin(netlink, RTM_SETLINK, 0, (struct ifinfomsg){.ifi_index = (int)index}),
                     IFLA_MASTER, master);
    return netlink_call(netlink, NULL, NULL);
}

void link_settle(struct netlink *netlink, uint32_t index, const char *name)
{
    /* The kernel catches up before it describes an interface. */
    (void)!link_get(netlink, index, name, &(struct link){0});
}

bool link_isolate(struct netlink *netlink, uint32_t index)
{
    struct nlmsghdr *message =
        begin(netlink, RTM_SETLINK, 0,
              (struct ifinfomsg){.ifi_family = AF_BRIDGE, .ifi_index = (int)index});
    struct nlattr *port = mnl_attr_nest_start(message, IFLA_PROTINFO);
    mnl_attr_put_u8(message, IFLA_BRPORT_ISOLATED, 1);
    mnl_attr_put_u8(message, IFLA_BRPORT_LEARNING, 0);
    mnl_attr_put_u8(message, IFLA_BRPORT_UNICAST_FLOOD, 0);
    mnl_attr_put_u8(message, IFLA_BRPORT_MCAST_FLOOD, 0);
    mnl_attr_put_u8(message, IFLA_BRPORT_BCAST_FLOOD, 0);
    mnl_attr_nest_end(message, port);
    return netlink_call(netlink, NULL, NULL);
}

static bool change_pin(struct netlink *netlink, uint16_t type, uint16_t flags, uint32_t index,
                       const struct mac *mac)
{
    struct ndmsg header = {.ndm_family = AF_BRIDGE,
                           .ndm_ifindex = (int)index,
                           .ndm_state = NUD_NOARP, /* "static" */
                           .ndm_flags = NTF_MASTER | NTF_STICKY};
    mnl_attr_put(netlink_begin(netlink, type, flags, &header, sizeof header), NDA_LLADDR,
                 sizeof *mac, mac);
    return netlink_call(netlink, NULL, NULL);
}

bool link_pin_mac(struct netlink *netlink, uint32_t index, const struct mac *mac)
{
    return change_pin(netlink, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, index, mac);
}

void link_unpin_mac(struct netlink *netlink, uint32_t index, const struct mac *mac)
{
    change_pin(netlink, RTM_DELNEIGH, 0, index, mac);
}

static void enable(const char *family, const char *name, const char *setting)
{
    char path[64];
    struct error ignored;
    snprintf(path, sizeof path, "/proc/sys/net/%s/conf/%s/%s", family, name, setting);
    bool is_written = file_overwrite(path, S("1"), &ignored);
    (void)is_written;
}

void link_silence(const char *name, bool is_port)
{
    enable("ipv6", name, "disable_ipv6");
    if (is_port)
        enable("ipv4", name, "rp_filter");
}

static struct slice program_of(enum link_filter filter)
{
    static const struct sock_filter drop_all[] = {
        BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT),
    };
    static const struct sock_filter drop_link_local[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0x0180c200, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT),
        BPF_STMT(BPF_RET | BPF_K, TC_ACT_OK),
    };
    enum {
        ARP_STEPS = 2 /* that only the filter of output has */
    };
    static const struct sock_filter drop_unmarked[] = {
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 2 * ETH_ALEN),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_ARP, 4, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)(SKF_AD_OFF + SKF_AD_MARK)),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, MARK_MASK),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK_BASE, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT),
        BPF_STMT(BPF_RET | BPF_K, TC_ACT_OK),
    };
    static const struct slice programs[] = {
        [FILTER_DROP_ALL] = {(const char *)drop_all, sizeof drop_all},
        [FILTER_DROP_LINK_LOCAL] = {(const char *)drop_link_local, sizeof drop_link_local},
        [FILTER_DROP_UNMARKED] = {(const char *)(drop_unmarked + ARP_STEPS),
                                  sizeof drop_unmarked - ARP_STEPS * sizeof *drop_unmarked},
        [FILTER_DROP_UNMARKED_OUTPUT] = {(const char *)drop_unmarked, sizeof drop_unmarked},
    };
    return programs[filter];
}

bool link_set_filter(struct netlink *netlink, uint32_t index, enum link_filter filter)
{
    struct tcmsg header = {.tcm_ifindex = (int)index,
                           .tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0),
                           .tcm_parent = TC_H_CLSACT};
    mnl_attr_put_strz(
        netlink_begin(netlink, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, &header, sizeof header),
        TCA_KIND, "clsact");
    if (!netlink_ensure(netlink))
        return false;

    enum {
        FIRST_PRIORITY = 1
    };
    header.tcm_handle = 1;
    header.tcm_parent = TC_H_MAKE(
        TC_H_CLSACT, filter == FILTER_DROP_UNMARKED_OUTPUT ? TC_H_MIN_EGRESS : TC_H_MIN_INGRESS);
    header.tcm_info = TC_H_MAKE((uint32_t)FIRST_PRIORITY << 16, htons(ETH_P_ALL));
    struct nlmsghdr *message = netlink_begin(netlink, RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE,
                                             &header, sizeof header);
    mnl_attr_put_strz(message, TCA_KIND, "bpf");

    struct slice program = program_of(filter);
    struct nlattr *options = mnl_attr_nest_start(message, TCA_OPTIONS);
    mnl_attr_put_u16(message, TCA_BPF_OPS_LEN,
                     (uint16_t)(program.len / sizeof(struct sock_filter)));
    mnl_attr_put(message, TCA_BPF_OPS, program.len, program.data);
    mnl_attr_put_u32(message, TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
    mnl_attr_nest_end(message, options);
    return netlink_call(netlink, NULL, NULL);
}
