/* What surrounds a loop under test: a clock that moves only when it is told to, and peers at the
 * far ends of socket pairs. Names resolve and dials succeed without any network. */
#pragma once

#include "io/loop.h"
#include "rules/address.h"
#include "rules/hostname.h"

/* For the linker's --wrap: declares fake_NAME, which callers of NAME get, and real_NAME. */
#define WRAP(name)                                                                                 \
    __typeof__(name) fake_##name __asm__("__wrap_" #name);                                         \
    __typeof__(name) real_##name __asm__("__real_" #name)

/* TLS is replaced by plain text, in which this stands for close_notify. */
#define CLOSE_NOTIFY S("\x15\x03\x03-close-notify")

enum {
    PEERS_MAX = 24
};

struct peer {
    int fd; /* -1 once it has hung up */
    bool has_heard_end, is_stalled;
    struct buffer sent, received;

    bool is_origin; /* the gateway dialled it */
    struct hostname host;
    uint16_t port;
    bool speaks_tls;

    size_t taken;                       /* of `received`, by the next member */
    void (*on_data)(struct peer *peer); /* may be NULL; it writes with peer_write() */
};

extern struct world {
    struct loop *loop;
    struct peer peers[PEERS_MAX];
    size_t peer_count;
    bool origins_speak_h2; /* where they are offered it */
    bool cuts_input;       /* peer_send() goes a few bytes at a time */

    /* Is called in place of running the loop, and must leave it with nothing to wait for. */
    void (*drive)(void);
} world;

/* Forgets the peers, and sets the clock back. */
void world_reset(void);

/* Runs the loop, and has the peers read, until all is still. */
void world_settle(void);

/* Lets time pass, and the deadlines in it. */
void world_wait(uint64_t ms);

/* Takes over `fd`. NULL if there are too many. */
struct peer *peer_adopt(int fd);

/* The same for one end of a new pair. The other goes to `*gateway_fd`. */
struct peer *peer_open(int *gateway_fd);

/* The origin that was dialled `back` dials before the latest, or NULL. */
struct peer *peer_find_origin(size_t back);

/* Each accepts NULL. Writing loses what the socket has no room for, and the others settle. */
size_t peer_write(struct peer *peer, struct slice bytes);
void peer_send(struct peer *peer, struct slice bytes);
void peer_finish(struct peer *peer); /* it goes on reading */
void peer_hang_up(struct peer *peer);

/* All that it has received, but for a close_notify. */
struct slice peer_heard(const struct peer *peer);
