/* One sandbox's upstream connections on one loop. Sandboxes never share one. */
#pragma once

#include "http/stream.h"
#include "upstream/dial.h"

struct pool {
    struct dialler *dialler;
    struct map sites; /* by scheme, port and host */
    struct list origins;
    struct list idle; /* most recently used first */
    size_t idle_count;
};

/* What a stream has been joined to. */
struct joined {
    const struct reach *reach; /* valid until the stream is used */
    bool multiplexes;
};

/* A wait for a connection. It is embedded, zeroed, by whoever waits. */
struct claim {
    struct site *site; /* NULL unless waiting */
    const struct route *route;
    struct dial *dial; /* NULL while it waits for another's */
    struct node node;
    /* `dialled` is NULL when another's dial has ended, and it is time to try the pool again. */
    void (*on_done)(struct claim *claim, const struct dialled *dialled);
};

void pool_init(struct pool *pool, struct dialler *dialler);

/* Joins `stream` to a connection for the route, if one has room and the guard permits its address
 * for this very request. */
MUST_CHECK bool pool_join(struct pool *pool, const struct route *route, struct stream *stream,
                          struct joined *joined);

/* Dials, or waits for a dial in flight if that may bring a connection with room for all. Calls back
 * once, later, unless cancelled. Borrows `route` meanwhile. */
void pool_claim(struct pool *pool, struct claim *claim, const struct route *route,
                void (*on_done)(struct claim *claim, const struct dialled *dialled));

/* Does nothing to a claim that is not waiting. */
void claim_cancel(struct claim *claim);

/* Takes over a connection that was dialled for the route, and joins `stream` to it. */
struct joined pool_join_new(struct pool *pool, const struct route *route,
                            const struct dialled *dialled, struct stream *stream);

/* Closes the connections to places that `policy` or the guard no longer allows: at once if they are
 * idle, and otherwise when their last stream ends. */
void pool_review(struct pool *pool, const struct policy *policy);

/* Closes what is left once every stream and claim has ended. */
void pool_clear(struct pool *pool);
