#include "verify/net.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

struct net_address net_address_of(const struct endpoint *endpoint)
{
    struct net_address out = NET_ADDRESS_ROOM;
    struct slice bytes = address_bytes(&endpoint->address);
    if (address_is_v4(&endpoint->address)) {
        out.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
        memcpy(&out.v4.sin_addr, bytes.data, sizeof out.v4.sin_addr);
        out.len = sizeof out.v4;
    } else {
        out.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(endpoint->port)};
        memcpy(&out.v6.sin6_addr, bytes.data, sizeof out.v6.sin6_addr);
    }
    return out;
}

struct endpoint net_endpoint_of(const struct net_address *address)
{
    if (address->any.sa_family == AF_INET)
        return (struct endpoint){address_from_bytes(slice_make(&address->v4.sin_addr, 4)),
                                 ntohs(address->v4.sin_port)};
    return (struct endpoint){address_from_bytes(slice_make(&address->v6.sin6_addr, 16)),
                             ntohs(address->v6.sin6_port)};
}

uint64_t net_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void net_pause(uint64_t duration_ms)
{
    poll(NULL, 0, (int)size_min(duration_ms, INT_MAX));
}

bool net_wait(int fd, short events, uint64_t deadline)
{
    for (uint64_t now; (now = net_now()) < deadline;) {
        int ready = poll(&(struct pollfd){fd, events}, 1, (int)size_min(deadline - now, INT_MAX));
        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready > 0;
    }
    return false;
}

void net_close(int fd)
{
    int saved = errno;
    if (fd >= 0)
        close(fd);
    errno = saved;
}

static int keep_if(bool ok, int fd)
{
    if (!ok)
        net_close(fd);
    return ok ? fd : -1;
}

static int open_socket(int type, int protocol, const struct net_address *address)
{
    int fd = socket(address->any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    if (fd >= 0 && type == SOCK_STREAM) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    }
    return fd;
}

int net_dial(int type, int protocol, const struct endpoint *to)
{
    struct net_address address = net_address_of(to);
    int fd = open_socket(type, protocol, &address);
    return keep_if(fd >= 0 && (connect(fd, &address.any, address.len) == 0 || errno == EINPROGRESS),
                   fd);
}

int net_listen(int type, int protocol, const struct endpoint *on)
{
    struct net_address address = net_address_of(on);
    int fd = open_socket(type, protocol, &address);
    return keep_if(fd >= 0 && bind(fd, &address.any, address.len) == 0 &&
                       (type != SOCK_STREAM || listen(fd, SOMAXCONN) == 0),
                   fd);
}

bool net_await_connection(int fd, uint64_t deadline)
{
    int failure = ETIMEDOUT;
    if (net_wait(fd, POLLOUT, deadline))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    errno = failure;
    return failure == 0;
}

struct endpoint net_local_endpoint(int fd)
{
    struct net_address address = NET_ADDRESS_ROOM;
    getsockname(fd, &address.any, &address.len);
    return net_endpoint_of(&address);
}
