#include "relay/drops.h"

#include <libmnl/libmnl.h>
#include <linux/if_ether.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <stdio.h>

#include "relay/leases.h"

enum {
    READS_PER_TURN = 8,
    READ_SIZE = 16384
};

/* What the kernel says of one frame. */
struct drop {
    uint32_t mark;
    uint64_t ethertype;
    bool is_spoofed, is_excess, is_dhcp;
    struct mac source;
    struct slice packet; /* its start, from the network header on */
};

struct summary {
    char protocol[24];
    struct address_text source, destination;
    uint64_t port;
};

static struct address_text take_address(struct cursor *packet, size_t size)
{
    struct slice bytes = cursor_bytes(packet, size);
    if (packet->failed)
        return (struct address_text){""};
    struct address address = address_from_bytes(bytes);
    return address_text(&address);
}

static void summarise_ipv4(struct cursor packet, struct summary *out)
{
    size_t header_size = 4 * (cursor_number(&packet, 1) & 15);
    cursor_bytes(&packet, 5);
    bool is_later_fragment = cursor_number(&packet, 2) & 0x1fff;
    unsigned protocol = cursor_number(&packet, 2) & 0xff;
    cursor_bytes(&packet, 2);
    out->source = take_address(&packet, 4);
    out->destination = take_address(&packet, 4);

    bool has_ports = protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;
    if (has_ports && !is_later_fragment) {
        cursor_bytes(&packet, size_max(header_size, 20) - 20 + 2);
        out->port = cursor_number(&packet, 2);
    }
    if (has_ports || protocol == IPPROTO_ICMP)
        strcpy(out->protocol, protocol == IPPROTO_TCP ? "tcp" : has_ports ? "udp" : "icmp");
    else
        snprintf(out->protocol, sizeof out->protocol, "ip-%u", protocol);
}

static struct summary summarise(const struct drop *drop)
{
    struct summary out = {0};
    struct cursor packet = cursor_over(drop->packet);
    switch (drop->ethertype) {
    case ETH_P_IP:
        summarise_ipv4(packet, &out);
        break;
    case ETH_P_IPV6:
        strcpy(out.protocol, "ipv6");
        cursor_bytes(&packet, 8);
        out.source = take_address(&packet, 16);
        out.destination = take_address(&packet, 16);
        break;
    case ETH_P_ARP:
        strcpy(out.protocol, "arp");
        cursor_bytes(&packet, 8 + ETH_ALEN);
        out.source = take_address(&packet, 4);
        cursor_bytes(&packet, ETH_ALEN);
        out.destination = take_address(&packet, 4);
        break;
    case ETH_P_8021Q:
        strcpy(out.protocol, "vlan");
        break;
    default:
        snprintf(out.protocol, sizeof out.protocol, "ethertype-%04x", (unsigned)drop->ethertype);
    }
    return out;
}

static int on_attribute(const struct nlattr *attribute, void *context)
{
    struct drop *drop = context;
    struct slice bytes =
        slice_make(mnl_attr_get_payload(attribute), mnl_attr_get_payload_len(attribute));
    struct cursor value = cursor_over(bytes);

    switch (mnl_attr_get_type(attribute)) {
    case NFULA_MARK:
        drop->mark = (uint32_t)cursor_number(&value, 4);
        break;
    case NFULA_PACKET_HDR:
        drop->ethertype = cursor_number(&value, 2);
        break;
    case NFULA_VLAN: /* comes after the header, which gives the type inside the tag */
        drop->ethertype = ETH_P_8021Q;
        break;
    case NFULA_PREFIX:
        drop->is_dhcp = slice_starts_with(bytes, S("dhcp"));
        drop->is_excess =
            slice_starts_with(bytes, slice_of(reason_info(REASON_LIMIT_EXCEEDED)->code));
        drop->is_spoofed =
            slice_starts_with(bytes, slice_of(reason_info(REASON_SPOOFED_SOURCE)->code));
        break;
    case NFULA_HWADDR:
        cursor_bytes(&value, offsetof(struct nfulnl_msg_packet_hw, hw_addr));
        cursor_copy(&value, &drop->source, sizeof drop->source);
        break;
    case NFULA_PAYLOAD:
        drop->packet = bytes;
        break;
    default:
        break;
    }
    return MNL_CB_OK;
}

static struct fault fault_for(const struct drop *drop)
{
    if (drop->is_spoofed)
        return fault_of(REASON_SPOOFED_SOURCE, "The MAC or IP source is not this sandbox's.");
    if (drop->is_excess)
        return fault_of(REASON_LIMIT_EXCEEDED,
                        "The sandbox connects or sends DNS queries too fast "
                        "(caps.handshakes_per_second, caps.dns_per_second).");
    return fault_of(REASON_PROTOCOL_NOT_ALLOWED,
                    "Only TCP and DNS over IPv4, sent to the gateway, are let in.");
}

static int on_message(const struct nlmsghdr *message, void *context)
{
    struct worker *worker = context;
    struct drop drop = {0};
    mnl_attr_parse(message, sizeof(struct nfgenmsg), on_attribute, &drop);
    struct sandbox *sandbox = map_get(&worker->sandboxes_by_mark, MAP_KEY(drop.mark));
    if (!sandbox)
        return MNL_CB_OK;
    if (drop.is_dhcp) {
        leases_answer(sandbox, drop.packet);
        return MNL_CB_OK;
    }

    struct summary summary = summarise(&drop);
    struct mac_text mac = mac_text(&drop.source);
    struct record record = {
        .event = EVENT_PACKET,
        .protocol = slice_of(summary.protocol),
        .mac = slice_of(mac.text),
        .source = slice_of(summary.source.text),
        .destination = slice_of(summary.destination.text),
        .port = summary.port,
    };
    sandbox_audit(sandbox, &record, fault_for(&drop));
    return MNL_CB_OK;
}

static void on_readable(void *context, int events)
{
    (void)events;
    struct worker *worker = context;
    char *bytes = buffer_reserve(&worker->loop.wire, READ_SIZE);
    for (int i = 0; i < READS_PER_TURN; i++) {
        ssize_t len = recv(RELAY_FD_DROPS, bytes, READ_SIZE, 0);
        if (len <= 0)
            break;
        mnl_cb_run(bytes, (size_t)len, 0, 0, on_message, worker);
    }
}

bool drops_listen(struct worker *worker)
{
    worker->drops = watch_open(&worker->loop, RELAY_FD_DROPS, UV_READABLE, on_readable, worker);
    return worker->drops != NULL;
}
