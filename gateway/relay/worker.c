/* A worker's life, as the supervisor's messages drive it. */
#include "relay/worker.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "relay/drops.h"
#include "relay/guest.h"
#include "relay/names.h"

enum {
    DRAIN_CHECK_MS = 20
};

static bool on_settings(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    struct settings *settings = &worker->settings;
    struct dialler *dialler = &worker->dialler;
    settings_read(settings, body, &worker->arena);
    if (body->failed || dialler->tls)
        return false;

    resolver_init(&dialler->resolver, &worker->loop, settings->resolvers, settings->resolver_count);
    dialler->loop = &worker->loop;
    dialler->proxy = &settings->proxy;
    dialler->proxy_login = settings->proxy_login;
    dialler->guard.allowed = settings->networks;
    dialler->guard.pool = settings->pool;
    dialler->guard.guests = &worker->sandboxes_by_address;

    struct error error;
    size_t skipped = 0;
    dialler->tls = tls_client_context(settings->roots, &skipped, &error);
    settings->roots = S("");
    worker->guest_tls = dialler->tls ? tls_server_context(worker->ticket_key, &error) : NULL;
    if (!worker->guest_tls)
        report("relay: %s", error.text);
    return worker->guest_tls != NULL;
}

static bool on_own_networks(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    arena_free(&worker->own_networks);
    worker->dialler.guard.own = networks_read(body, &worker->own_networks);
    return true;
}

static bool on_secret(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    struct slice name = cursor_blob(body, 1);
    struct slice *value = ARENA_NEW(&worker->arena, struct slice, 1);
    *value = arena_copy(&worker->arena, cursor_blob(body, 2));
    map_put(&worker->secrets, name, value);
    return true;
}

static bool on_policy(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    struct error error;
    struct slice name = cursor_blob(body, 1);
    struct policy *policy = policy_parse(name, cursor_blob(body, 4), &error);
    if (!policy) {
        report("relay: a policy does not compile: %s", error.text);
        return false;
    }
    if (map_get(&worker->policies, name))
        policy_free(policy);
    else
        map_put(&worker->policies, name, policy);
    return true;
}

static bool on_sandbox(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    struct sandbox *sandbox = ARENA_NEW(&worker->arena, struct sandbox, 1);
    sandbox->worker = worker;
    sandbox->mark = (uint32_t)cursor_number(body, 4);
    cursor_copy(body, &sandbox->address, sizeof sandbox->address);
    sandbox->policy = map_get(&worker->policies, cursor_blob(body, 1));
    sandbox->ca_pem = arena_copy(&worker->arena, cursor_blob(body, 2));
    sandbox->book.pool = worker->settings.pool;
    if (!sandbox->policy || !book_read(&sandbox->book, cursor_blob(body, 4)))
        return false;

    conn_group_init(&sandbox->guests);
    leaf_cache_init(&sandbox->leaves);
    pool_init(&sandbox->pool, &worker->dialler);
    map_put(&worker->sandboxes_by_mark, MAP_KEY(sandbox->mark), sandbox);
    map_put(&worker->sandboxes_by_address, MAP_KEY(sandbox->address), sandbox);
    return true;
}

static bool on_start(void *owner, struct cursor *body)
{
    (void)body;
    struct worker *worker = owner;
    if (!worker->guest_tls || worker->dns ||
        !listener_open(&worker->listener, &worker->loop, relay_fd(worker->index, WORKER_FD_TCP),
                       guest_accept, worker) ||
        !names_listen(worker) || (worker->index == 0 && !drops_listen(worker)))
        return false;
    channel_send(&worker->channel, MESSAGE_READY, NULL);
    return true;
}

static bool on_leaf(void *owner, struct cursor *body)
{
    uint64_t ticket = cursor_number(body, 8);
    struct leaf leaf = {.renew_at = (time_t)cursor_number(body, 8)};
    leaf.certificate = cursor_blob(body, 2);
    leaf.key = cursor_blob(body, 2);
    guest_take_leaf(owner, ticket, leaf.key.len ? &leaf : NULL);
    return true;
}

static bool on_audit_state(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    worker->audit_has_failed = !cursor_number(body, 1);
    return true;
}

/* Ends everything that keeps the loop running. */
static void stop(void *owner)
{
    struct worker *worker = owner;
    listener_close(&worker->listener);
    watch_close(worker->dns);
    watch_close(worker->drops);
    worker->dns = worker->drops = NULL;
    deadline_clear(&worker->drain_check);
    deadline_clear(&worker->drain_limit);

    map_each(entry, &worker->sandboxes_by_mark) {
        struct sandbox *sandbox = entry->value;
        conn_group_cut(&sandbox->guests);
        pool_clear(&sandbox->pool);
    }
    worker_flush_records(worker);
    channel_close(&worker->channel);
}

static void on_drain_check(struct deadline *deadline)
{
    struct worker *worker = CONTAINER_OF(deadline, struct worker, drain_check);
    map_each(entry, &worker->sandboxes_by_mark) {
        const struct sandbox *sandbox = entry->value;
        if (sandbox->guests.count) {
            deadline_set(&worker->loop, deadline, DRAIN_CHECK_MS, on_drain_check);
            return;
        }
    }
    stop(worker);
}

static void on_drain_limit(struct deadline *deadline)
{
    stop(CONTAINER_OF(deadline, struct worker, drain_limit));
}

static bool on_drain(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    if (!cursor_number(body, 1)) {
        stop(worker);
        return true;
    }
    listener_close(&worker->listener);
    map_each(entry, &worker->sandboxes_by_mark)
        conn_group_wind_down(&((struct sandbox *)entry->value)->guests);
    deadline_set(&worker->loop, &worker->drain_check, DRAIN_CHECK_MS, on_drain_check);
    deadline_set(&worker->loop, &worker->drain_limit, DRAIN_TIMEOUT_MS, on_drain_limit);
    return true;
}

static void release_sandbox(void *value)
{
    struct sandbox *sandbox = value;
    leaf_cache_clear(&sandbox->leaves);
    book_free(&sandbox->book);
}

static void release_policy(void *value)
{
    policy_free(value);
}

static void release(struct worker *worker)
{
    resolver_free(&worker->dialler.resolver);
    tls_context_free(worker->dialler.tls);
    tls_context_free(worker->guest_tls);
    map_free(&worker->awaiting_leaf, NULL);
    map_free(&worker->sandboxes_by_address, NULL);
    map_free(&worker->sandboxes_by_mark, release_sandbox);
    map_free(&worker->policies, release_policy);
    map_free(&worker->secrets, NULL);
    buffer_free(&worker->records);
    arena_free(&worker->own_networks);
    arena_free(&worker->arena);
}

bool worker_run(struct worker *worker, struct error *error)
{
    static const struct channel_role role = {
        .handlers =
            {
                [MESSAGE_SETTINGS] = on_settings,
                [MESSAGE_OWN_NETWORKS] = on_own_networks,
                [MESSAGE_SECRET] = on_secret,
                [MESSAGE_POLICY] = on_policy,
                [MESSAGE_SANDBOX] = on_sandbox,
                [MESSAGE_START] = on_start,
                [MESSAGE_LEAF] = on_leaf,
                [MESSAGE_AUDIT_STATE] = on_audit_state,
                [MESSAGE_DRAIN] = on_drain,
            },
        .body_max = 256 * MIB,
        .on_closed = stop,
    };

    if (!loop_init(&worker->loop, error))
        return false;
    if (!channel_open(&worker->channel, &worker->loop, relay_fd(worker->index, WORKER_FD_CHANNEL),
                      &role, worker))
        return FAIL(error, "no channel to a supervisor; \"postern serve\" starts the relay");
    loop_run(&worker->loop);
    release(worker);
    return true;
}
