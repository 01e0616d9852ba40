#include "etcd/parts.h"

enum {
    STATUS_NOT_FOUND = 5,
    STATUS_FAILED_PRECONDITION = 9
};

struct method {
    const char *path;
    uint64_t harmless_status;
    bool (*read)(struct etcd *etcd, struct etcd_answer *answer); /* NULL if there is no need */
};

static struct slice slice_of_bytes(ProtobufCBinaryData bytes)
{
    return slice_make(bytes.data, bytes.len);
}

static struct etcd_found found_in(const Etcd__Found *found, struct arena *arena)
{
    struct etcd_pair *pairs = ARENA_NEW(arena, struct etcd_pair, found->n_pairs);
    for (size_t i = 0; i < found->n_pairs; i++) {
        const Etcd__Pair *pair = found->pairs[i];
        pairs[i] = (struct etcd_pair){slice_of_bytes(pair->key), slice_of_bytes(pair->value),
                                      pair->created, pair->revision};
    }
    return (struct etcd_found){pairs, found->n_pairs};
}

static bool read_outcomes(struct etcd *etcd, struct etcd_answer *answer)
{
    const Etcd__TxnReply *reply =
        rpc_receive(&etcd->call, &etcd__txn_reply__descriptor, &etcd->answer);
    if (!reply || !reply->header || reply->header->revision <= 0 ||
        reply->header->revision == INT64_MAX ||
        reply->n_outcomes != (reply->succeeded ? etcd->operation_count : 0))
        return false;

    struct etcd_found *found = ARENA_NEW(&etcd->answer, struct etcd_found, reply->n_outcomes);
    for (size_t i = 0; i < reply->n_outcomes; i++)
        if (reply->outcomes[i]->found)
            found[i] = found_in(reply->outcomes[i]->found, &etcd->answer);
    *answer = (struct etcd_answer){reply->header->revision, reply->succeeded, found};
    return true;
}

static bool read_lease(struct etcd *etcd, struct etcd_answer *answer)
{
    const Etcd__LeaseReply *reply =
        rpc_receive(&etcd->call, &etcd__lease_reply__descriptor, &etcd->answer);
    answer->has_succeeded = reply && reply->ttl > 0;
    return reply != NULL;
}

static void call(struct etcd *etcd, const struct method *method, const ProtobufCMessage *request,
                 etcd_callback *callback)
{
    etcd->method = method;
    etcd->callback = callback;
    rpc_begin(&etcd->call, method->path);
    rpc_send(&etcd->call, request);
    rpc_await(&etcd->call);
}

void etcd_transact(struct etcd *etcd, const struct txn *txn, etcd_callback *callback)
{
    static const struct method method = {"/etcdserverpb.KV/Txn", 0, read_outcomes};
    Etcd__Txn request = txn_message(txn);
    etcd->operation_count = txn->operation_count;
    call(etcd, &method, &request.base, callback);
}

void etcd_grant(struct etcd *etcd, int64_t lease, int64_t ttl_s, etcd_callback *callback)
{
    static const struct method method = {"/etcdserverpb.Lease/LeaseGrant",
                                         STATUS_FAILED_PRECONDITION, read_lease};
    Etcd__Grant request = ETCD__GRANT__INIT;
    request.id = lease;
    request.ttl = ttl_s;
    call(etcd, &method, &request.base, callback);
}

static void call_on_lease(struct etcd *etcd, const struct method *method, int64_t lease,
                          etcd_callback *callback)
{
    Etcd__Lease request = ETCD__LEASE__INIT;
    request.id = lease;
    call(etcd, method, &request.base, callback);
}

void etcd_renew(struct etcd *etcd, int64_t lease, etcd_callback *callback)
{
    static const struct method method = {"/etcdserverpb.Lease/LeaseKeepAlive", 0, read_lease};
    call_on_lease(etcd, &method, lease, callback);
}

void etcd_revoke(struct etcd *etcd, int64_t lease, etcd_callback *callback)
{
    static const struct method method = {"/etcdserverpb.Lease/LeaseRevoke", STATUS_NOT_FOUND};
    call_on_lease(etcd, &method, lease, callback);
}

void etcd_watch(struct etcd *etcd, const char *const *prefixes, size_t count)
{
    struct arena arena = {0};
    rpc_begin(&etcd->watch, "/etcdserverpb.Watch/Watch");
    for (size_t i = 0; i < count; i++) {
        Etcd__Range range = range_of_prefix(&arena, prefixes[i]);
        Etcd__Watch request = ETCD__WATCH__INIT;
        request.create = &range;
        rpc_send(&etcd->watch, &request.base);
    }
    arena_free(&arena);
}

/* Whether anything has happened. A watch that falls behind a compaction is cancelled too. */
static bool drain_watch(struct etcd *etcd)
{
    struct arena arena = {0};
    bool has_news = false;
    for (const Etcd__WatchReply *reply;
         (reply = rpc_receive(&etcd->watch, &etcd__watch_reply__descriptor, &arena));) {
        if (reply->cancelled)
            link_fail(etcd, true, "it cancelled the watch%s%s", *reply->reason ? ": " : "",
                      reply->reason);
        has_news = true;
        arena_free(&arena);
    }
    arena_free(&arena);
    if (etcd->watch.has_ended)
        link_fail_with_status(&etcd->watch);
    return has_news;
}

static void conclude_call(struct etcd *etcd)
{
    struct rpc *rpc = &etcd->call;
    const struct method *method = etcd->method;
    struct etcd_answer answer = {0};
    arena_free(&etcd->answer);
    if (rpc->status != 0 && rpc->status != method->harmless_status)
        link_fail_with_status(rpc);
    else if (rpc->status == 0 && method->read && !method->read(etcd, &answer))
        link_fail(etcd, false, "its answer is malformed");
    if (etcd->has_failed)
        return;
    rpc->is_open = false;
    etcd->callback(etcd->owner, &answer);
}

void calls_settle(struct etcd *etcd)
{
    if (etcd->watch.is_open && drain_watch(etcd) && !etcd->has_failed)
        etcd->events->on_change(etcd->owner);
    if (etcd->call.is_open && etcd->call.has_ended && !etcd->has_failed)
        conclude_call(etcd);
}
