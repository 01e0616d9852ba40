#include "upstream/dial.h"

#include <errno.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "upstream/attempt.h"

enum {
    STAGGER_MS = 250,
    LONGER_STAGGER_MS = 1500,
    CONNECT_TIMEOUT_MS = 10000,
    AT_ONCE_MAX = 2, /* a request's descriptors count against its sandbox */
    QUERIES_PER_NAME = 2,
    DIAL_SIZE_MAX = 8192, /* with its queries and attempts */
};

struct dial {
    struct dialler *dialler;
    const struct route *route;
    dial_callback *callback;
    void *context;

    struct charge charge;
    struct task step;
    struct lookup lookup;
    struct deadline stagger, timeout;
    struct resolved origins, proxies;
    struct attempt *attempts;
    size_t attempt_count, next;
    bool is_proxied, has_waited_longer;
    struct fault fault; /* the most telling one so far */
};

bool reach_is_permitted(const struct reach *reach, const struct dialler *dialler,
                        const struct route *route)
{
    for (size_t i = 0; i < reach->origins.count; i++)
        if (!guard_permits(&dialler->guard, route->policy, &route->request,
                           &reach->origins.addresses[i]))
            return false;
    /* The proxy's address is the operator's choice, but it can still not be a guest's. */
    return !map_get(dialler->guard.guests, MAP_KEY(reach->peer));
}

void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    task_cancel(&dial->step);
    lookup_cancel(&dial->lookup);
    deadline_clear(&dial->stagger);
    deadline_clear(&dial->timeout);
    for (size_t i = 0; i < dial->next; i++)
        attempt_cancel(&dial->attempts[i]);
    charge_close(&dial->charge);
    free(dial->attempts);
    free(dial);
}

static void finish(struct dial *dial, const struct dialled *result)
{
    dial_callback *callback = dial->callback;
    void *context = dial->context;
    dial_cancel(dial);
    callback(context, result);
}

static void fail(struct dial *dial, struct fault fault)
{
    finish(dial, &(struct dialled){.fault = fault});
}

static void try_next(struct dial *dial);

static void on_attempt_done(struct attempt *attempt, struct fault fault)
{
    struct dial *dial = attempt->owner;
    if (!fault.reason) {
        struct dialled result = {attempt->conn, attempt->reach};
        attempt->conn = NULL;
        finish(dial, &result);
        return;
    }
    if (attempt->is_connected)
        dial->fault = fault;
    try_next(dial);
}

/* Counts the attempts that are running, and finds the one that began first. */
static size_t count_running(struct dial *dial, struct attempt **oldest)
{
    size_t count = 0;
    for (size_t i = dial->next; i-- > 0;) {
        if (dial->attempts[i].conn) {
            *oldest = &dial->attempts[i];
            count++;
        }
    }
    return count;
}

static void on_stagger(struct deadline *deadline)
{
    struct dial *dial = CONTAINER_OF(deadline, struct dial, stagger);
    if (dial->next == dial->attempt_count)
        return;

    /* An address that has accepted is slow rather than dead, and one that must make way for the
     * next may only be far off. Both get longer. */
    struct attempt *oldest = NULL;
    bool is_full = count_running(dial, &oldest) >= AT_ONCE_MAX;
    if (oldest && (is_full || oldest->is_connected) && !dial->has_waited_longer) {
        dial->has_waited_longer = true;
        deadline_set(dial->dialler->loop, &dial->stagger, LONGER_STAGGER_MS, on_stagger);
        return;
    }
    dial->has_waited_longer = false;
    if (oldest && is_full)
        attempt_cancel(oldest);
    try_next(dial);
}

static bool proxy_resolves(const struct dial *dial)
{
    return dial->is_proxied && !dial->dialler->proxy->by_address;
}

static struct reach nth_reach(const struct dial *dial, size_t n)
{
    struct reach reach = {.origins = dial->origins};
    if (!proxy_resolves(dial))
        reach.origins = (struct resolved){{dial->origins.addresses[n % dial->origins.count]}, 1};
    reach.peer = dial->is_proxied ? dial->proxies.addresses[n % dial->proxies.count]
                                  : reach.origins.addresses[0];
    return reach;
}

static void try_next(struct dial *dial)
{
    while (dial->next < dial->attempt_count) {
        size_t n = dial->next++;
        struct attempt *attempt = &dial->attempts[n];
        *attempt = (struct attempt){.dialler = dial->dialler,
                                    .route = dial->route,
                                    .is_proxied = dial->is_proxied,
                                    .reach = nth_reach(dial, n),
                                    .owner = dial,
                                    .on_done = on_attempt_done};
        if (!reach_is_permitted(&attempt->reach, dial->dialler, dial->route))
            continue;
        if (dial->fault.reason == REASON_ADDRESS_FORBIDDEN)
            dial->fault = attempt_fault_unreachable(attempt);
        if (attempt_start(attempt)) {
            deadline_set(dial->dialler->loop, &dial->stagger, STAGGER_MS, on_stagger);
            return;
        }
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
            dial->fault = (struct fault){
                REASON_LIMIT_EXCEEDED,
                "The gateway has run out of descriptors or memory. Try again later.", 503, true};
    }
    if (count_running(dial, &(struct attempt *){NULL}) == 0)
        finish(dial, &(struct dialled){.fault = dial->fault, .reach.origins = dial->origins});
}

static void on_timeout(struct deadline *deadline)
{
    fail(CONTAINER_OF(deadline, struct dial, timeout),
         fault_of(REASON_UPSTREAM_TIMEOUT,
                  "The origin did not complete a connection within 10 seconds. Try again later."));
}

static void begin_attempts(struct dial *dial)
{
    charge_set(&dial->charge, RESOURCE_DESCRIPTORS, 0);
    dial->attempt_count =
        size_max(dial->proxies.count, proxy_resolves(dial) ? 0 : dial->origins.count);
    dial->attempts = alloc_zeroed(dial->attempt_count * sizeof *dial->attempts);
    dial->fault =
        fault_of(REASON_ADDRESS_FORBIDDEN,
                 "This host resolves to an address that the sandbox may not reach. The "
                 "operator can list a private range in upstream.networks; loopback, "
                 "link-local and the gateway's own need the networks of this host's rule.");
    deadline_set(dial->dialler->loop, &dial->timeout, CONNECT_TIMEOUT_MS, on_timeout);
    try_next(dial);
}

static void on_proxy_resolved(struct lookup *lookup, const struct resolved *resolved)
{
    struct dial *dial = CONTAINER_OF(lookup, struct dial, lookup);
    dial->proxies = *resolved;
    if (resolved->count)
        begin_attempts(dial);
    else
        fail(dial, fault_of(REASON_UPSTREAM_UNREACHABLE,
                            "The name of the gateway's upstream proxy does not resolve."));
}

static void resolve_proxy(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, step);
    struct slice host = dial->dialler->proxy->host;
    struct resolved literal = {.count = 1};
    if (address_parse(&literal.addresses[0], host))
        on_proxy_resolved(&dial->lookup, &literal);
    else
        resolver_lookup(&dial->dialler->resolver, &dial->lookup, host, on_proxy_resolved);
}

static void on_origin_resolved(struct lookup *lookup, const struct resolved *resolved)
{
    struct dial *dial = CONTAINER_OF(lookup, struct dial, lookup);
    dial->origins = *resolved;
    /* Networks that require a proxy often resolve no outside name. */
    if (!resolved->count && !proxy_resolves(dial))
        fail(
            dial,
            fault_of(
                REASON_UPSTREAM_UNREACHABLE,
                resolved->is_unanswered
                    ? "None of the gateway's resolvers would answer for this name. Try again later."
                    : "This host is allowed, but its name does not resolve. Check the spelling."));
    else if (dial->is_proxied)
        task_defer(dial->dialler->loop, &dial->step, resolve_proxy);
    else
        begin_attempts(dial);
}

/* Only a host of the operator's own is ever taken for an address. */
static bool is_literal(const struct route *route, struct address *address)
{
    struct slice host = route->request.destination.host;
    return !route->policy &&
           address_parse(address, slice_equal(host, S("localhost")) ? S("127.0.0.1") : host);
}

static void resolve_origin(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, step);
    const struct route *route = dial->route;
    struct fault fault = route->admit_dial ? route->admit_dial(route) : (struct fault){0};
    struct resolved literal = {.count = 1};
    if (fault.reason) {
        fail(dial, fault);
    } else if (is_literal(route, &literal.addresses[0])) {
        dial->is_proxied &= address_classify(&literal.addresses[0]) != ADDRESS_SENSITIVE;
        on_origin_resolved(&dial->lookup, &literal);
    } else {
        resolver_lookup(&dial->dialler->resolver, &dial->lookup, route->request.destination.host,
                        on_origin_resolved);
    }
}

static bool proxy_applies(const struct proxy *proxy, const struct destination *to)
{
    for (size_t i = 0; i < proxy->exception_count; i++)
        if (host_pattern_covers(&proxy->exceptions[i], to))
            return false;
    return proxy->host.len > 0;
}

struct dial *dial_start(struct dialler *dialler, const struct route *route, dial_callback *callback,
                        void *context)
{
    struct dial *dial = NEW(struct dial);
    dial->dialler = dialler;
    dial->route = route;
    dial->callback = callback;
    dial->context = context;
    dial->is_proxied = proxy_applies(dialler->proxy, &route->request.destination);
    charge_open(&dial->charge, route->share);
    charge_set(&dial->charge, RESOURCE_MEMORY, DIAL_SIZE_MAX);
    charge_set(&dial->charge, RESOURCE_DESCRIPTORS, QUERIES_PER_NAME);
    task_defer(dialler->loop, &dial->step, resolve_origin);
    return dial;
}
