/* The sockets through which guests' traffic reaches the relay. Making them takes privilege, and
 * they stay open while a relay restarts, so that connections wait instead of failing. */
#pragma once

#include "bridge/netlink.h"
#include "rules/config.h"

struct intake {
    unsigned count; /* of each kind: one for each worker */
    int tcp[WORKERS_MAX], dns[WORKERS_MAX];
    int inbound;
    int dhcp; /* to answer from; it is bound only if `serves_dhcp` */
    bool serves_dhcp;
    uint16_t tcp_port, inbound_port;
    struct netlink drop_log;
};

/* `intake` starts zeroed, and is to be closed also after a failure. */
MUST_CHECK bool intake_open(struct intake *intake, unsigned workers,
                            const struct dhcp_settings *dhcp, struct error *error);
void intake_close(struct intake *intake);

int intake_drop_log_fd(const struct intake *intake);

/* A socket from which the relay can open a port of that sandbox's guest in the name of `client`, or
 * -1. The guest's replies are steered to it like any of its packets. */
int intake_open_visitor(uint32_t mark, const struct address *client);
