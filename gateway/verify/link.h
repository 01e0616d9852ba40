/* A stream, with or without TLS, that one thread reads and writes until its deadline.
 *
 * As a client it checks no certificate, since a guest that wants out would not. That is why it does
 * not use gateway/tls, which cannot be made to skip a check. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    LINK_READ_MAX = 16384
};

struct link {
    int fd;
    uint64_t deadline;
    struct WOLFSSL *tls;
    struct buffer hello; /* the first bytes of the peer's handshake */
    bool faces_postern;  /* the server's certificate is one of Postern's */
};

/* Once, before any link or thread. A server also needs an identity, which is PEM. */
MUST_CHECK bool links_init(struct error *error);
MUST_CHECK bool links_take_identity(struct slice certificate, struct slice key,
                                    struct error *error);

/* `server_name` may be NULL. */
MUST_CHECK bool link_connect_tls(struct link *link, const char *server_name, bool offers_h2);
MUST_CHECK bool link_accept_tls(struct link *link);

/* Waits for the peer's first byte, and leaves it unread. */
bool link_peer_starts_tls(const struct link *link);

bool link_speaks_h2(const struct link *link);

/* What came next, in `room`. It is empty at the end, after a failure and past the deadline. */
struct slice link_read(struct link *link, char *room, size_t size);

MUST_CHECK bool link_write(struct link *link, struct slice bytes);

/* Also for a link whose `fd` is -1. */
void link_close(struct link *link);
