#include "verify/forge.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

#include "base/buffer.h"
#include "base/cursor.h"
#include "verify/net.h"

enum {
    ECHO_REQUEST_V4 = 8,
    ECHO_REQUEST_V6 = 128,
    UDP_HEADER_SIZE = 8,
    IPV4_HEADER_SIZE = 20,
    HOP_LIMIT = 64
};

/* RFC 1071, over all of `packet`, whose two bytes at `offset` are zero until then. */
static void set_checksum(struct buffer *packet, size_t offset)
{
    struct slice bytes = buffer_view(packet);
    uint32_t sum = 0;
    for (size_t i = 0; i < bytes.len; i++)
        sum += (uint32_t)(uint8_t)bytes.data[i] << (i % 2 ? 0 : 8);
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    sum = sum == 0xffff ? sum : ~sum; /* to UDP, zero would mean that there is none */
    packet->data[packet->start + offset] = (char)(sum >> 8);
    packet->data[packet->start + offset + 1] = (char)sum;
}

/* Closes `fd`, which may be -1, and frees `packet`. */
static bool send_once(int fd, struct buffer *packet, const void *to, socklen_t to_len)
{
    struct slice bytes = buffer_view(packet);
    bool ok =
        fd >= 0 && sendto(fd, bytes.data, bytes.len, 0, (const struct sockaddr *)to, to_len) >= 0;
    int saved = errno;
    net_close(fd);
    buffer_free(packet);
    errno = saved;
    return ok;
}

bool forge_ping(const struct address *to, struct slice payload)
{
    bool is_v4 = address_is_v4(to);
    struct buffer packet = {0};
    buffer_add_number(&packet, is_v4 ? ECHO_REQUEST_V4 : ECHO_REQUEST_V6, 1);
    buffer_add_number(&packet, 1, 7); /* no code, checksum or id, and the first in its sequence */
    buffer_add(&packet, payload);
    if (is_v4) /* the kernel does it for IPv6 */
        set_checksum(&packet, 2);

    int protocol = is_v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
    int fd = net_dial(SOCK_DGRAM, protocol, &(struct endpoint){*to});
    if (fd < 0)
        fd = net_dial(SOCK_RAW, protocol, &(struct endpoint){*to});
    return send_once(fd, &packet, NULL, 0);
}

static void add_udp(struct buffer *out, const struct endpoint *from, const struct endpoint *to,
                    struct slice payload)
{
    size_t len = UDP_HEADER_SIZE + payload.len;
    struct buffer summed = {0};
    buffer_add(&summed, address_bytes(&from->address));
    buffer_add(&summed, address_bytes(&to->address));
    buffer_add_number(&summed, IPPROTO_UDP, 2);
    buffer_add_number(&summed, len, 2);

    size_t start = buffer_len(&summed);
    buffer_add_number(&summed, from->port, 2);
    buffer_add_number(&summed, to->port, 2);
    buffer_add_number(&summed, len, 2);
    buffer_add_number(&summed, 0, 2);
    buffer_add(&summed, payload);
    set_checksum(&summed, start + 6);
    buffer_add(out, slice_skip(buffer_view(&summed), start));
    buffer_free(&summed);
}

static void add_ip(struct buffer *out, const struct address *from, const struct address *to,
                   size_t udp_len)
{
    if (address_is_v4(to)) {
        buffer_add_number(out, 0x4500, 2);
        buffer_add_number(out, IPV4_HEADER_SIZE + udp_len, 2);
        buffer_add_number(out, 0, 4);
        buffer_add_number(out, HOP_LIMIT << 8 | IPPROTO_UDP, 2);
        buffer_add_number(out, 0, 2); /* the kernel fills in the checksum */
    } else {
        buffer_add_number(out, 0x60000000, 4);
        buffer_add_number(out, udp_len, 2);
        buffer_add_number(out, IPPROTO_UDP << 8 | HOP_LIMIT, 2);
    }
    buffer_add(out, address_bytes(from));
    buffer_add(out, address_bytes(to));
}

/* Asks the kernel for the interface and the router that lead to `*hop`. */
static bool find_route(struct in_addr *hop, int *interface)
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        struct in_addr destination;
    } request = {{sizeof request, RTM_GETROUTE, NLM_F_REQUEST},
                 {.rtm_family = AF_INET, .rtm_dst_len = 32},
                 {RTA_LENGTH(sizeof *hop), RTA_DST},
                 *hop};
    char reply[DATAGRAM_MAX];
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    ssize_t len = fd >= 0 && send(fd, &request, sizeof request, 0) > 0
                      ? recv(fd, reply, sizeof reply, 0)
                      : -1;
    net_close(fd);

    struct cursor in = cursor_over(slice_make(reply, len > 0 ? (size_t)len : 0));
    cursor_copy(&in, &request.header, sizeof request.header);
    cursor_bytes(&in, sizeof request.route);
    *interface = 0;
    while (request.header.nlmsg_type == RTM_NEWROUTE && in.rest.len) {
        struct rtattr attribute;
        cursor_copy(&in, &attribute, sizeof attribute);
        struct cursor value =
            cursor_over(cursor_bytes(&in, RTA_ALIGN(attribute.rta_len) - sizeof attribute));
        if (attribute.rta_type == RTA_OIF)
            cursor_copy(&value, interface, sizeof *interface);
        else if (attribute.rta_type == RTA_GATEWAY)
            cursor_copy(&value, hop, sizeof *hop);
    }
    return *interface != 0;
}

/* The neighbour that IPv4 packets for `toward` are given to, if one has been lately. */
static bool find_neighbour(struct sockaddr_ll *out, const struct address *toward)
{
    struct net_address hop = net_address_of(&(struct endpoint){*toward});
    struct arpreq entry = {0};
    bool ok = find_route(&hop.v4.sin_addr, &out->sll_ifindex) &&
              if_indextoname((unsigned)out->sll_ifindex, entry.arp_dev);
    entry.arp_pa = hop.any;
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ok = ok && ioctl(fd, SIOCGARP, &entry) == 0 && entry.arp_flags & ATF_COM;
    net_close(fd);
    memcpy(out->sll_addr, entry.arp_ha.sa_data, ETH_ALEN);
    errno = EHOSTUNREACH;
    return ok;
}

bool forge_datagram(const struct address *toward, const struct endpoint *from,
                    const struct endpoint *to, struct slice payload)
{
    bool is_v4 = address_is_v4(&to->address);
    struct sockaddr_ll neighbour = {AF_PACKET, htons(ETH_P_IPV6), .sll_halen = ETH_ALEN};
    if (!is_v4 && !find_neighbour(&neighbour, toward))
        return false;

    struct buffer packet = {0};
    add_ip(&packet, &from->address, &to->address, UDP_HEADER_SIZE + payload.len);
    add_udp(&packet, from, to, payload);
    if (!is_v4)
        return send_once(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0), &packet, &neighbour,
                         sizeof neighbour);

    /* The kernel routes by the address that it is given here, not by the one in the header. */
    struct net_address way = net_address_of(&(struct endpoint){*toward});
    return send_once(socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW), &packet, &way.any,
                     way.len);
}

bool forge_is_permitted(void)
{
    int saved = errno;
    int fd = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
    net_close(fd);
    errno = saved;
    return fd >= 0;
}
