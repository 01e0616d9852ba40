#include "bridge/netlink.h"

#include <errno.h>

#include "io/socket.h"

bool netlink_open_at(struct netlink *netlink, struct outpost *outpost, int family, unsigned groups)
{
    int fd = outpost_socket(outpost, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, family);
    netlink->socket = fd < 0 ? NULL : mnl_socket_fdopen(fd);
    return socket_keep_if(netlink->socket != NULL, fd) >= 0 &&
           mnl_socket_bind(netlink->socket, groups, MNL_SOCKET_AUTOPID) == 0;
}

bool netlink_open(struct netlink *netlink, int family, unsigned groups)
{
    return netlink_open_at(netlink, NULL, family, groups);
}

void netlink_close(struct netlink *netlink)
{
    if (netlink->socket)
        mnl_socket_close(netlink->socket);
    netlink->socket = NULL;
}

struct nlmsghdr *netlink_begin(struct netlink *netlink, uint16_t type, uint16_t flags,
                               const void *header, size_t size)
{
    memset(netlink->request, 0, sizeof netlink->request);
    struct nlmsghdr *message = mnl_nlmsg_put_header(netlink->request);
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    message->nlmsg_seq = ++netlink->sequence;
    memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
    return message;
}

bool netlink_call(struct netlink *netlink, mnl_cb_t on_reply, void *context)
{
    const struct nlmsghdr *request = (void *)netlink->request;
    if (mnl_socket_sendto(netlink->socket, request, request->nlmsg_len) < 0)
        return false;

    alignas(struct nlmsghdr) char replies[32768];
    for (;;) {
        ssize_t len = mnl_socket_recvfrom(netlink->socket, replies, sizeof replies);
        if (len < 0)
            return false;

        int left = (int)len;
        for (const struct nlmsghdr *reply = (void *)replies; mnl_nlmsg_ok(reply, left);
             reply = mnl_nlmsg_next(reply, &left)) {
            /* Walked here because mnl_cb_run() gives up on a dump that raced with a change.
             * Such a change also raises an event, so the caller will look again. */
            if (reply->nlmsg_seq != netlink->sequence)
                continue;
            if (reply->nlmsg_type == NLMSG_ERROR || reply->nlmsg_type == NLMSG_DONE) {
                errno = -*(const int *)mnl_nlmsg_get_payload(reply);
                return errno == 0;
            }
            if (on_reply)
                on_reply(reply, context);
        }
    }
}

bool netlink_ensure(struct netlink *netlink)
{
    return netlink_call(netlink, NULL, NULL) || errno == EEXIST;
}

struct slice netlink_attribute(const struct nlmsghdr *message, size_t size, uint16_t type)
{
    const char *end = mnl_nlmsg_get_payload_tail(message);
    for (const struct nlattr *attribute = mnl_nlmsg_get_payload_offset(message, size);
         mnl_attr_ok(attribute, (int)(end - (const char *)attribute));
         attribute = mnl_attr_next(attribute))
        if (mnl_attr_get_type(attribute) == type)
            return slice_make(mnl_attr_get_payload(attribute), mnl_attr_get_payload_len(attribute));
    return (struct slice){0};
}

uint32_t netlink_attribute_u32(const struct nlmsghdr *message, size_t size, uint16_t type)
{
    uint32_t value = 0;
    struct slice bytes = netlink_attribute(message, size, type);
    if (bytes.len == sizeof value)
        memcpy(&value, bytes.data, sizeof value);
    return value;
}
