#include "io/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 16,
    REST_MS = 100
};

socklen_t socket_address_from(union socket_address *out, const struct endpoint *endpoint)
{
    struct slice bytes = address_bytes(&endpoint->address);
    if (address_is_v4(&endpoint->address)) {
        out->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
        memcpy(&out->v4.sin_addr, bytes.data, sizeof out->v4.sin_addr);
        return sizeof out->v4;
    }
    out->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(endpoint->port)};
    memcpy(&out->v6.sin6_addr, bytes.data, sizeof out->v6.sin6_addr);
    return sizeof out->v6;
}

struct endpoint socket_address_endpoint(const union socket_address *address)
{
    if (address->any.sa_family == AF_INET)
        return (struct endpoint){address_from_bytes(slice_make(&address->v4.sin_addr, 4)),
                                 ntohs(address->v4.sin_port)};
    return (struct endpoint){address_from_bytes(slice_make(&address->v6.sin6_addr, 16)),
                             ntohs(address->v6.sin6_port)};
}

bool socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

bool socket_tune_tcp(int fd)
{
    /* A minute is below the idle limit of the common NAT gateways. Without the low mark, the kernel
     * would hold megabytes for each peer that has stopped reading. */
    return socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
           socket_set(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 256 << 10) &&
           socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
           socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
}

int socket_keep_if(bool ok, int fd)
{
    int saved = errno;
    if (!ok && fd >= 0)
        close(fd);
    errno = saved;
    return ok ? fd : -1;
}

int socket_dial_from(struct outpost *outpost, int type, const struct endpoint *to)
{
    union socket_address address;
    socklen_t len = socket_address_from(&address, to);
    int fd = outpost_socket(outpost, address.any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return socket_keep_if(fd >= 0 && (type != SOCK_STREAM || socket_tune_tcp(fd)) &&
                              (connect(fd, &address.any, len) == 0 || errno == EINPROGRESS),
                          fd);
}

int socket_dial(int type, const struct endpoint *to)
{
    return socket_dial_from(host_outpost, type, to);
}

int socket_listen(const struct endpoint *on)
{
    union socket_address address;
    socklen_t len = socket_address_from(&address, on);
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return socket_keep_if(fd >= 0 && socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
                              socket_tune_tcp(fd) && bind(fd, &address.any, len) == 0 &&
                              listen(fd, SOMAXCONN) == 0,
                          fd);
}

static int open_unix(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    errno = ENAMETOOLONG;
    if (!slice_to_string(slice_of(path), address->sun_path, sizeof address->sun_path))
        return -1;
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int socket_dial_unix(const char *path)
{
    struct sockaddr_un address;
    int fd = open_unix(path, &address);
    return socket_keep_if(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0,
                          fd);
}

int socket_listen_unix(const char *path)
{
    /* Linux gives the file the socket's own mode, so it is never open to others. */
    struct sockaddr_un address;
    int fd = open_unix(path, &address);
    return socket_keep_if(fd >= 0 && fchmod(fd, 0600) == 0 &&
                              bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                              listen(fd, SOMAXCONN) == 0,
                          fd);
}

static void on_rested(struct deadline *rest)
{
    watch_set(CONTAINER_OF(rest, struct listener, rest)->watch, UV_READABLE);
}

static void on_acceptable(void *context, int events)
{
    (void)events;
    struct listener *listener = context;
    for (int i = 0; i < ACCEPTS_PER_TURN && listener->watch; i++) {
        union socket_address peer = {0};
        socklen_t len = sizeof peer;
        int fd = accept4(listener->fd, &peer.any, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            listener->callback(listener->context, fd, &peer);
            continue;
        }
        /* Out of descriptors or memory, the listener stays readable; waiting avoids a spin. */
        if (errno != EAGAIN && errno != ECONNABORTED) {
            watch_set(listener->watch, 0);
            deadline_set(listener->loop, &listener->rest, REST_MS, on_rested);
        }
        return;
    }
}

bool listener_open(struct listener *listener, struct loop *loop, int fd, accept_callback *callback,
                   void *context)
{
    *listener = (struct listener){.loop = loop, .fd = fd, .callback = callback, .context = context};
    listener->watch = watch_open(loop, fd, UV_READABLE, on_acceptable, listener);
    return listener->watch != NULL;
}

void listener_close(struct listener *listener)
{
    deadline_clear(&listener->rest);
    watch_close(listener->watch);
    listener->watch = NULL;
}
