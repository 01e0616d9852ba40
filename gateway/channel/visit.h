/* An inbound connection on its way from the supervisor, which has the privilege to make its second
 * socket, to the relay, which judges it and carries its bytes. Each is one datagram. */
#pragma once

#include "rules/inbound.h"

struct visit_notice {
    uint32_t mark;
    struct opening wanted; /* `from` is the client's address alone, also on the host */
    bool is_dialled;       /* the guest's socket is connected, or on its way */
};

struct visit_sockets {
    int client;
    int guest;
};

/* Closes both sockets, whether or not there was room to send them. */
void visit_send(int fd, const struct visit_notice *notice, struct visit_sockets sockets);

/* False when there is none. The sockets are the caller's; one that could not be taken is -1. */
MUST_CHECK bool visit_receive(int fd, struct visit_notice *notice, struct visit_sockets *sockets);
