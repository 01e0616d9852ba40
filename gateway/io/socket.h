/* Socket addresses, dialling and accepting. */
#pragma once

#include <netinet/in.h>

#include "io/outpost.h"
#include "rules/address.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Returns the length of what it wrote. */
socklen_t socket_address_from(union socket_address *out, const struct endpoint *endpoint);
struct endpoint socket_address_endpoint(const union socket_address *address);

MUST_CHECK bool socket_set(int fd, int level, int option, int value);

/* Returns `fd` if `ok`. Otherwise closes it, if it is open, and returns -1 with errno as it was. */
int socket_keep_if(bool ok, int fd);

/* Sends small writes at once, and notices a peer that has vanished during a long silence. Accepted
 * sockets inherit this from their listener. */
MUST_CHECK bool socket_tune_tcp(int fd);

/* Starts to connect a non-blocking SOCK_STREAM or SOCK_DGRAM socket, from the host's network or
 * from an outpost's. Returns it, or -1. */
int socket_dial(int type, const struct endpoint *to);
int socket_dial_from(struct outpost *outpost, int type, const struct endpoint *to);

/* Returns a non-blocking listener, or -1 with errno set. */
int socket_listen(const struct endpoint *on);

/* Each returns a non-blocking socket, or -1 with errno set. The listener's file has mode 0600. */
int socket_dial_unix(const char *path);
int socket_listen_unix(const char *path);

/* The callback takes over `fd`. `peer` means nothing for a Unix socket. */
typedef void accept_callback(void *context, int fd, const union socket_address *peer);

struct listener {
    struct loop *loop;
    struct watch *watch;
    int fd;
    struct deadline rest;
    accept_callback *callback;
    void *context;
};

/* Takes over `fd`, which is listening. */
MUST_CHECK bool listener_open(struct listener *listener, struct loop *loop, int fd,
                              accept_callback *callback, void *context);

/* Does nothing to a listener that is zeroed or already closed. */
void listener_close(struct listener *listener);
