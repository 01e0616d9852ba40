/* A worker's life, as the supervisor's messages drive it. */
#include "relay/worker.h"

#include "base/alloc.h"
#include "relay/drops.h"
#include "relay/guest.h"
#include "relay/names.h"
#include "relay/visit.h"

enum {
    DRAIN_CHECK_MS = 20,
    LAST_MOMENT_CHECK_MS = 500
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
    dialler->guard.control_port = settings->control_port;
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

static bool on_start(void *owner, struct cursor *body)
{
    (void)body;
    struct worker *worker = owner;
    if (!worker->guest_tls || !worker->caps.memory || worker->dns ||
        !listener_open(&worker->listener, &worker->loop, relay_fd(worker->index, WORKER_FD_TCP),
                       guest_accept, worker) ||
        !names_listen(worker) ||
        (worker->index == 0 && !(drops_listen(worker) && visits_listen(worker))))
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
    guest_take_leaf(owner, ticket, leaf.key.len ? &leaf : NULL, cursor_number(body, 1));
    return true;
}

static bool on_narrowed(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    uint32_t mark = (uint32_t)cursor_number(body, 4);
    bool has_failed = !cursor_number(body, 1);
    struct sandbox *sandbox = map_get(&worker->sandboxes_by_mark, MAP_KEY(mark));
    if (sandbox)
        sandbox_on_narrowed(sandbox, has_failed);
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
    watch_close(worker->visits);
    worker->dns = worker->drops = worker->visits = NULL;
    deadline_clear(&worker->drain_check);
    deadline_clear(&worker->drain_limit);
    deadline_clear(&worker->last_moment_check);

    worker_forget_all(worker);
    worker_flush_records(worker);
    channel_close(&worker->channel);
}

/* A fleet takes this gateway for closed once its grace time is over, even if the supervisor that
 * should have closed it is stuck. */
static void on_last_moment_check(struct deadline *deadline)
{
    struct worker *worker = CONTAINER_OF(deadline, struct worker, last_moment_check);
    if (worker->last_moment && uptime_ms() >= worker->last_moment) {
        report("relay: the fleet's grace time is over, and the supervisor is silent; stopping");
        stop(worker);
    } else if (worker->last_moment) {
        deadline_set(&worker->loop, deadline, LAST_MOMENT_CHECK_MS, on_last_moment_check);
    }
}

static bool on_last_moment(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    worker->last_moment = cursor_number(body, 8);
    if (!deadline_is_set(&worker->last_moment_check))
        deadline_set(&worker->loop, &worker->last_moment_check, LAST_MOMENT_CHECK_MS,
                     on_last_moment_check);
    return true;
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
    watch_close(worker->visits);
    worker->visits = NULL;
    map_each(entry, &worker->sandboxes_by_mark)
        conn_group_wind_down(&((struct sandbox *)entry->value)->guests);
    deadline_set(&worker->loop, &worker->drain_check, DRAIN_CHECK_MS, on_drain_check);
    deadline_set(&worker->loop, &worker->drain_limit, DRAIN_TIMEOUT_MS, on_drain_limit);
    return true;
}

static void release(struct worker *worker)
{
    resolver_free(&worker->dialler.resolver);
    tls_context_free(worker->dialler.tls);
    tls_context_free(worker->guest_tls);
    map_free(&worker->awaiting_leaf, NULL);
    buffer_free(&worker->records);
    arena_free(&worker->own_networks);
    arena_wipe(&worker->upstream);
    arena_free(&worker->arena);
    alloc_drop_reserve();
}

bool worker_run(struct worker *worker, struct error *error)
{
    static const struct channel_role role = {
        .handlers =
            {
                [MESSAGE_SETTINGS] = on_settings,
                [MESSAGE_OWN_NETWORKS] = on_own_networks,
                [MESSAGE_CHANGE] = worker_apply_change,
                [MESSAGE_START] = on_start,
                [MESSAGE_LEAF] = on_leaf,
                [MESSAGE_TOKEN] = secrets_take_token,
                [MESSAGE_NARROWED] = on_narrowed,
                [MESSAGE_AUDIT_STATE] = on_audit_state,
                [MESSAGE_LAST_MOMENT] = on_last_moment,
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
    alloc_keep_reserve();
    loop_run(&worker->loop);
    release(worker);
    return true;
}
