/* Packets that no ordinary socket would send. Each function returns false with errno set, which is
 * EPERM without CAP_NET_RAW. */
#pragma once

#include "rules/address.h"

/* An echo request. It needs no privilege where ping sockets are allowed. */
MUST_CHECK bool forge_ping(const struct address *to, struct slice payload);

/* A UDP datagram with any source and destination. It leaves the way that a packet for `toward`
 * would, which is an IPv4 address. An IPv6 one needs no address or route of its own. */
MUST_CHECK bool forge_datagram(const struct address *toward, const struct endpoint *from,
                               const struct endpoint *to, struct slice payload);

/* Whether this process may open a raw socket. It leaves errno as it was. */
bool forge_is_permitted(void);
