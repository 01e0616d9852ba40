/* One request at a time over a netlink socket. On failure errno is the kernel's answer. */
#pragma once

#include <libmnl/libmnl.h>
#include <stdalign.h>

#include "io/outpost.h"

struct netlink {
    struct mnl_socket *socket;
    uint32_t sequence;
    alignas(struct nlmsghdr) char request[1024];
};

/* `groups` subscribes to events; a socket for requests has none. */
MUST_CHECK bool netlink_open(struct netlink *netlink, int family, unsigned groups);
MUST_CHECK bool netlink_open_at(struct netlink *netlink, struct outpost *outpost, int family,
                                unsigned groups);

/* Does nothing to one that is zeroed. */
void netlink_close(struct netlink *netlink);

/* Starts a request with `header` as its family's own. The caller adds attributes. */
struct nlmsghdr *netlink_begin(struct netlink *netlink, uint16_t type, uint16_t flags,
                               const void *header, size_t size);

/* Sends the request and waits for its end. `on_reply` may be NULL, and must make no request. */
MUST_CHECK bool netlink_call(struct netlink *netlink, mnl_cb_t on_reply, void *context);

/* The same, for a request to add what may already be there. */
MUST_CHECK bool netlink_ensure(struct netlink *netlink);

/* The payload of an attribute that follows a family header of `size`; empty if there is none. */
struct slice netlink_attribute(const struct nlmsghdr *message, size_t size, uint16_t type);
uint32_t netlink_attribute_u32(const struct nlmsghdr *message, size_t size, uint16_t type);
