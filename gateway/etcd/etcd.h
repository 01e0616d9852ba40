/* A client of etcd v3: gRPC under mutual TLS, to one member at a time.
 *
 * It makes one call at a time, beside one watch. Any failure drops the connection, and whoever owns
 * the client starts afresh on the next member. Nothing calls back before its caller has returned.
 */
#pragma once

#include "etcd/txn.h"
#include "http/client.h"
#include "upstream/dial.h"

#define ETCD_ABSENT "it takes no connection"

struct etcd_pair {
    struct slice key, value;
    int64_t created, revision;
};

struct etcd_found {
    const struct etcd_pair *pairs;
    size_t count;
};

/* It lasts until the next call. */
struct etcd_answer {
    int64_t revision;
    bool has_succeeded;             /* the conditions held, or the lease lives */
    const struct etcd_found *found; /* then one for each operation */
};

struct etcd_events {
    void (*on_connected)(void *owner);
    /* The call that was under way may or may not have been carried out. `may_pass` tells a member
     * that is slow or has no leader from one that is absent or refuses. */
    void (*on_lost)(void *owner, const struct error *error, bool may_pass);
    /* A watch has begun, or something under it has changed. */
    void (*on_change)(void *owner);
};

typedef void etcd_callback(void *owner, const struct etcd_answer *answer);

/* One gRPC call. */
struct rpc {
    struct etcd *etcd;
    struct stream stream;
    struct buffer received;
    bool is_open, has_ended;
    uint64_t status;
    struct error message;
};

struct etcd {
    const struct etcd_events *events;
    void *owner;
    struct arena arena;
    struct service_url *members;
    struct address *addresses; /* of each, when it was last reached */
    size_t member_count, at;

    struct dialler dialler; /* the owner lends it a TLS context */
    struct route route;
    struct dial *dial;
    struct client *client;
    struct deadline silence;
    struct task settle;
    bool has_been_answered, has_failed, may_pass;
    struct error failure;

    struct rpc call, watch;
    const struct method *method;
    size_t operation_count;
    etcd_callback *callback;
    struct arena answer;
};

/* It borrows the resolvers, and copies the members. */
void etcd_init(struct etcd *etcd, struct loop *loop, const struct fleet_settings *settings,
               const struct endpoint *resolvers, size_t resolver_count);

/* Once it is closed. Accepts one that is zeroed. */
void etcd_free(struct etcd *etcd);

/* Dials the next member. It is closed, or has been lost. */
void etcd_connect(struct etcd *etcd);

/* Whether a member is known to be there. */
bool etcd_is_at(const struct etcd *etcd, const struct address *address);

/* No event follows. */
void etcd_close(struct etcd *etcd);

static inline const char *etcd_member(const struct etcd *etcd)
{
    return etcd->members[etcd->at].authority.data;
}

static inline bool etcd_is_connected(const struct etcd *etcd)
{
    return etcd->client && !etcd->has_failed;
}

/* What follows needs this, and calls back unless the connection is lost. */
static inline bool etcd_is_ready(const struct etcd *etcd)
{
    return etcd_is_connected(etcd) && !etcd->call.is_open;
}

void etcd_transact(struct etcd *etcd, const struct txn *txn, etcd_callback *callback);

/* To grant one that is there, or revoke one that is not, is no failure. */
void etcd_grant(struct etcd *etcd, int64_t lease, int64_t ttl_s, etcd_callback *callback);
void etcd_renew(struct etcd *etcd, int64_t lease, etcd_callback *callback);
void etcd_revoke(struct etcd *etcd, int64_t lease, etcd_callback *callback);

/* From now on, and for as long as the connection lasts. Each prefix ends in a slash. */
void etcd_watch(struct etcd *etcd, const char *const *prefixes, size_t count);
