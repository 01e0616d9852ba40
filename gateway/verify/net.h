/* Sockets for threads that each do one thing and wait for it. Every wait has a deadline, in
 * milliseconds on the clock of net_now(). */
#pragma once

#include <netinet/in.h>

#include "rules/address.h"

enum {
    HTTP_PORT = 80,
    HTTPS_PORT = 443,
    DATAGRAM_MAX = 2048
};

struct net_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t len;
};

/* For a system call to fill in. */
#define NET_ADDRESS_ROOM ((struct net_address){.len = sizeof(struct sockaddr_in6)})

struct net_address net_address_of(const struct endpoint *endpoint);
struct endpoint net_endpoint_of(const struct net_address *address);

static inline bool address_equal(const struct address *a, const struct address *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

static inline bool address_is_given(const struct address *address)
{
    return !address_equal(address, &(struct address){0});
}

uint64_t net_now(void);
void net_pause(uint64_t duration_ms);

/* Whether `events`, or an error, came in time. */
MUST_CHECK bool net_wait(int fd, short events, uint64_t deadline);

/* Each returns a non-blocking socket, or -1 with errno set. net_dial() fails only if this host's
 * own kernel refuses; what the network does shows in net_await_connection(). */
int net_dial(int type, int protocol, const struct endpoint *to);
int net_listen(int type, int protocol, const struct endpoint *on);

MUST_CHECK bool net_await_connection(int fd, uint64_t deadline);

struct endpoint net_local_endpoint(int fd);

/* Accepts -1, and leaves errno as it was. */
void net_close(int fd);
