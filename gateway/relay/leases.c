#include "relay/leases.h"

#include <stdalign.h>

#include "dhcp/dhcp.h"

/* Empty if the packet is cut short. */
static struct slice udp_payload(struct slice packet)
{
    enum {
        UDP_HEADER_SIZE = 8
    };
    struct cursor in = cursor_over(packet);
    size_t header_size = 4 * (cursor_number(&in, 1) & 15);
    cursor_bytes(&in, size_max(header_size, 20) - 1 + 4);
    size_t len = cursor_number(&in, 2);
    cursor_bytes(&in, 2);
    return cursor_bytes(&in, size_max(len, UDP_HEADER_SIZE) - UDP_HEADER_SIZE);
}

/* It goes to the declared address and MAC even when broadcast is asked for, so no other guest can
 * hear it. Clients take it before they have that address. */
static void send_reply(const struct sandbox *sandbox, const struct address *server,
                       struct buffer *reply)
{
    union socket_address to;
    socklen_t len =
        socket_address_from(&to, &(struct endpoint){sandbox->address, DHCP_CLIENT_PORT});
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in_pktinfo))] = {0};
    struct iovec bytes = {reply->data, buffer_len(reply)};
    struct msghdr message = {&to, len, &bytes, 1, control, sizeof control, 0};

    struct in_pktinfo route = {.ipi_ifindex = (int)sandbox->worker->settings.bridge_index,
                               .ipi_spec_dst.s_addr = htonl(address_v4_number(server))};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof route), IPPROTO_IP, IP_PKTINFO};
    memcpy(CMSG_DATA(header), &route, sizeof route);
    sendmsg(RELAY_FD_DHCP, &message, 0);
}

void leases_answer(struct sandbox *sandbox, struct slice packet)
{
    struct buffer reply = {0};
    struct dhcp_answer answer = dhcp_respond(udp_payload(packet), &sandbox->worker->settings.dhcp,
                                             &sandbox->address, &reply);
    if (buffer_len(&reply))
        send_reply(sandbox, &answer.server, &reply);
    buffer_free(&reply);
    sandbox_audit(
        sandbox,
        &(struct record){.event = EVENT_PACKET, .protocol = S("dhcp"), .port = DHCP_SERVER_PORT},
        fault_of(answer.is_malformed ? REASON_MALFORMED_REQUEST : REASON_NONE, answer.detail));
}
