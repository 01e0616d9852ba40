#include "upstream/pool.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "http/client.h"
#include "http/tunnel.h"

enum {
    IDLE_MAX = 256,
    IDLE_TIMEOUT_MS = 50000
}; /* below the 60 s of common load balancers */

enum {
    KEY_HOST_AT = 12
};

struct site_key {
    size_t len;
    char bytes[KEY_HOST_AT + HOSTNAME_MAX];
};

/* The connections to one destination. It lasts while a connection or a claim refers to it. */
struct site {
    struct pool *pool;
    struct site_key key;
    size_t references;
    struct list available; /* those that are idle or multiplex */
    bool multiplexes;      /* as far as is known; a new site may */
    struct claim *leader;
    struct list followers;
};

struct origin {
    struct site *site;
    struct client *client;
    struct reach reach;
    struct node in_pool, in_available, in_idle;
    struct deadline idle;
    bool is_unwanted; /* to be closed once it is idle */
};

/* A WebSocket's connections were offered HTTP/1.1 alone, so they are no use to, say, gRPC. */
static struct site_key key_of(const struct route *route)
{
    const struct request *request = &route->request;
    const struct destination *to = &request->destination;
    struct site_key key;
    key.bytes[0] = (char)to->scheme;
    key.bytes[1] = (char)(request->is_websocket | request->is_opaque << 1);
    memcpy(key.bytes + 2, &to->port, sizeof to->port);
    memcpy(key.bytes + 4, &route->certificate_serial, sizeof route->certificate_serial);
    memcpy(key.bytes + KEY_HOST_AT, to->host.data, to->host.len);
    key.len = KEY_HOST_AT + to->host.len;
    return key;
}

static struct request any_request_to(const struct site_key *key)
{
    struct request request = {
        .destination = {(enum scheme)key->bytes[0],
                        slice_make(key->bytes + KEY_HOST_AT, key->len - KEY_HOST_AT)},
        .is_any = true};
    memcpy(&request.destination.port, key->bytes + 2, sizeof request.destination.port);
    return request;
}

static struct site *site_hold(struct pool *pool, const struct route *route)
{
    const struct request *request = &route->request;
    struct site_key key = key_of(route);
    struct site *site = map_get(&pool->sites, slice_make(key.bytes, key.len));
    if (!site) {
        site = NEW(struct site);
        *site = (struct site){.pool = pool, .key = key};
        site->multiplexes = request->destination.scheme == SCHEME_HTTPS && !request->is_websocket &&
                            !request->is_opaque;
        list_init(&site->available);
        list_init(&site->followers);
        map_put(&pool->sites, slice_make(key.bytes, key.len), site);
    }
    site->references++;
    return site;
}

static void site_release(struct site *site)
{
    if (--site->references == 0)
        free(map_remove(&site->pool->sites, slice_make(site->key.bytes, site->key.len)));
}

static void leave_idle(struct origin *origin)
{
    origin->site->pool->idle_count -= node_is_listed(&origin->in_idle);
    node_remove(&origin->in_idle);
    deadline_clear(&origin->idle);
}

static void close_origin(struct origin *origin)
{
    origin->client->ops->close(origin->client);
}

static void on_closed(void *owner)
{
    struct origin *origin = owner;
    leave_idle(origin);
    node_remove(&origin->in_available);
    node_remove(&origin->in_pool);
    site_release(origin->site);
    free(origin);
}

static void on_idle_too_long(struct deadline *deadline)
{
    close_origin(CONTAINER_OF(deadline, struct origin, idle));
}

static void on_idle(void *owner)
{
    struct origin *origin = owner;
    struct pool *pool = origin->site->pool;
    if (origin->is_unwanted) {
        close_origin(origin);
        return;
    }
    leave_idle(origin);
    if (pool->idle_count == IDLE_MAX)
        close_origin(CONTAINER_OF(pool->idle.ring.previous, struct origin, in_idle));
    list_prepend(&pool->idle, &origin->in_idle);
    pool->idle_count++;
    deadline_set(pool->dialler->loop, &origin->idle, IDLE_TIMEOUT_MS, on_idle_too_long);
    if (!node_is_listed(&origin->in_available))
        list_prepend(&origin->site->available, &origin->in_available);
}

void pool_init(struct pool *pool, struct dialler *dialler)
{
    *pool = (struct pool){.dialler = dialler};
    list_init(&pool->origins);
    list_init(&pool->idle);
}

static struct joined join(struct origin *origin, struct stream *stream)
{
    const struct client_ops *ops = origin->client->ops;
    leave_idle(origin);
    if (!ops->multiplexes)
        node_remove(&origin->in_available);
    ops->join(origin->client, stream);
    return (struct joined){&origin->reach, ops->multiplexes};
}

bool pool_join(struct pool *pool, const struct route *route, struct stream *stream,
               struct joined *joined)
{
    struct site_key key = key_of(route);
    const struct site *site = map_get(&pool->sites, slice_make(key.bytes, key.len));
    if (!site)
        return false;

    list_each(node, &site->available) {
        struct origin *origin = CONTAINER_OF(node, struct origin, in_available);
        if (origin->client->ops->has_room(origin->client) &&
            reach_is_permitted(&origin->reach, pool->dialler, route)) {
            *joined = join(origin, stream);
            return true;
        }
    }
    return false;
}

struct joined pool_join_new(struct pool *pool, const struct route *route,
                            const struct dialled *dialled, struct stream *stream)
{
    static const struct client_events events = {on_idle, on_closed};
    if (request_is_raw(&route->request)) {
        stream_join(tunnel_open(dialled->conn), stream);
        return (struct joined){&dialled->reach};
    }

    struct origin *origin = NEW(struct origin);
    struct site *site = site_hold(pool, route);
    const struct tls *tls = conn_tls(dialled->conn);
    site->multiplexes = tls && tls_speaks_h2(tls);
    origin->site = site;
    origin->reach = dialled->reach;
    origin->client =
        (site->multiplexes ? h2_client_open : h1_client_open)(dialled->conn, &events, origin);
    list_append(&pool->origins, &origin->in_pool);
    list_prepend(&site->available, &origin->in_available);
    return join(origin, stream);
}

/* The site is held throughout, since the callback may drop the last other reference. */
static void complete(struct claim *claim, const struct dialled *dialled)
{
    struct site *site = claim->site;
    claim->site = NULL;
    claim->dial = NULL;
    claim->on_done(claim, dialled);
    site_release(site);
}

static void on_dialled(void *context, const struct dialled *dialled)
{
    struct claim *claim = context;
    struct list followers;
    list_init(&followers);
    if (claim->site->leader == claim) {
        claim->site->leader = NULL;
        list_move(&followers, &claim->site->followers);
    }
    complete(claim, dialled);

    /* A failure is the same for all, unless it came from the guard, which judges each request. */
    bool is_shared = dialled->fault.reason && dialled->fault.reason != REASON_ADDRESS_FORBIDDEN;
    for (struct node *node; (node = list_shift(&followers));)
        complete(CONTAINER_OF(node, struct claim, node), is_shared ? dialled : NULL);
}

static void start_dialling(struct claim *claim)
{
    struct site *site = claim->site;
    claim->dial = dial_start(site->pool->dialler, claim->route, on_dialled, claim);
    if (site->multiplexes)
        site->leader = claim;
}

void pool_claim(struct pool *pool, struct claim *claim, const struct route *route,
                void (*on_done)(struct claim *claim, const struct dialled *dialled))
{
    struct site *site = site_hold(pool, route);
    *claim = (struct claim){.site = site, .route = route, .on_done = on_done};
    if (site->leader)
        list_append(&site->followers, &claim->node);
    else
        start_dialling(claim);
}

void claim_cancel(struct claim *claim)
{
    struct site *site = claim->site;
    if (!site)
        return;
    dial_cancel(claim->dial);
    node_remove(&claim->node);
    if (site->leader == claim) {
        struct node *next = list_shift(&site->followers);
        site->leader = next ? CONTAINER_OF(next, struct claim, node) : NULL;
        if (next)
            start_dialling(site->leader);
    }
    *claim = (struct claim){0};
    site_release(site);
}

void pool_review(struct pool *pool, const struct policy *policy)
{
    list_each(node, &pool->origins) {
        struct origin *origin = CONTAINER_OF(node, struct origin, in_pool);
        struct route route = {policy, any_request_to(&origin->site->key)};
        origin->is_unwanted = judge_destination(policy, &route.request.destination).fault.reason ||
                              !reach_is_permitted(&origin->reach, pool->dialler, &route);
        if (origin->is_unwanted && node_is_listed(&origin->in_idle))
            close_origin(origin);
    }
}

void pool_clear(struct pool *pool)
{
    list_each(node, &pool->origins)
        close_origin(CONTAINER_OF(node, struct origin, in_pool));
    assert(pool->sites.count == 0);
    map_free(&pool->sites, NULL);
}
