#include "relay/caps.h"

#include "base/alloc.h"
#include "relay/worker.h"

#define BURST_NS (CAPS_BURST_S * SECOND_NS)

/* Enough for one connection and its request, however many sandboxes there are. */
#define MEMORY_SHARE_MIN (256 * KIB)
enum {
    DESCRIPTOR_SHARE_MIN = 8
};

#define AUDIT_BATCH (4 * KIB)

static struct fault refusal(const char *detail)
{
    return (struct fault){.reason = REASON_LIMIT_EXCEEDED, .detail = detail, .is_temporary = true};
}

static uint64_t held_by(const struct usage *usage, enum resource resource)
{
    return atomic_load_explicit(&usage->holdings.of[resource], memory_order_relaxed);
}

static uint64_t held_by_all(const struct worker *worker, enum resource resource)
{
    return held_by(&worker->usage[USAGE_TOTAL], resource);
}

/* The last quarter of what the gateway has is split evenly, so each sandbox can always have that
 * much, whatever the others hold. */
static bool is_past_even_share(const struct sandbox *sandbox, enum resource resource,
                               uint64_t spare, uint64_t least)
{
    size_t sandboxes = size_max(sandbox->worker->sandboxes_by_mark.count, 1);
    return held_by(sandbox->usage, resource) > size_max(spare / sandboxes, least);
}

/* Whether memory is used past so many quarters of either cap. */
static struct fault check_memory(const struct sandbox *sandbox, unsigned quarters)
{
    const struct worker *worker = sandbox->worker;
    if (held_by(sandbox->usage, RESOURCE_MEMORY) > worker->caps.memory / 4 * quarters)
        return refusal("The gateway holds too much for this sandbox (caps.memory). Read or cancel "
                       "its replies, and close idle connections.");

    bool is_short = !alloc_keep_reserve();
    uint64_t spare = is_short ? ALLOC_RESERVE_SIZE / 4 : worker->caps.total_memory / 4;
    if ((is_short || held_by_all(worker, RESOURCE_MEMORY) > spare * quarters) &&
        is_past_even_share(sandbox, RESOURCE_MEMORY, spare, MEMORY_SHARE_MIN))
        return refusal(
            "The gateway is short of memory, and this sandbox holds more than its share. "
            "Read or cancel its replies, and close idle connections.");
    return (struct fault){0};
}

struct fault caps_check_memory(const struct sandbox *sandbox)
{
    return check_memory(sandbox, 4);
}

static bool must_shed(void *owner)
{
    struct fault fault = caps_check_memory(owner);
    if (fault.reason)
        sandbox_audit(owner, &(struct record){.event = EVENT_TCP}, fault);
    return fault.reason;
}

struct share *caps_open_share(struct sandbox *sandbox)
{
    struct worker *worker = sandbox->worker;
    return share_open(&worker->loop, &(struct share_terms){&sandbox->usage->holdings,
                                                           &worker->usage[USAGE_TOTAL].holdings,
                                                           must_shed, sandbox});
}

/* New work is refused well before any has to be cut. */
static struct fault check_room(const struct sandbox *sandbox)
{
    uint64_t spare = sandbox->worker->settings.descriptors_max / 4;
    if (held_by_all(sandbox->worker, RESOURCE_DESCRIPTORS) > 3 * spare &&
        is_past_even_share(sandbox, RESOURCE_DESCRIPTORS, spare, DESCRIPTOR_SHARE_MIN))
        return refusal("The gateway is short of descriptors, and this sandbox holds more than its "
                       "share. Close idle connections.");
    return check_memory(sandbox, 3);
}

/* Connections beyond a policy's own budget are answered, so there must be room for some. */
static uint64_t connections_max(const struct sandbox *sandbox)
{
    const struct worker *worker = sandbox->worker;
    return size_min(
        size_max(worker->caps.connections, 2 * (size_t)sandbox->policy->limits.connections),
        worker->settings.descriptors_max / 4);
}

struct fault caps_admit_connection(struct sandbox *sandbox)
{
    if (held_by(sandbox->usage, RESOURCE_CONNECTIONS) >= connections_max(sandbox))
        return refusal("The sandbox has too many open connections (caps.connections).");
    return check_room(sandbox);
}

struct fault caps_admit_request(struct sandbox *sandbox)
{
    if (held_by(sandbox->usage, RESOURCE_REQUESTS) > connections_max(sandbox))
        return refusal(
            "The sandbox has too many open requests (caps.connections). Let some finish.");
    if (caps_audit_is_spent(sandbox))
        return refusal("The sandbox fills the audit log too fast (caps.audit_per_second). Wait a "
                       "second, and slow down.");
    return check_room(sandbox);
}

struct fault caps_take_dial(struct sandbox *sandbox)
{
    if (pace_take(&sandbox->usage->dials, uv_hrtime(),
                  SECOND_NS / sandbox->worker->caps.handshakes_per_second, BURST_NS))
        return (struct fault){0};
    return refusal("The sandbox needs new connections to origins too fast "
                   "(caps.handshakes_per_second). Wait a second, and slow down.");
}

struct fault caps_take_query(struct sandbox *sandbox)
{
    if (pace_take(&sandbox->usage->queries, uv_hrtime(),
                  SECOND_NS / sandbox->worker->caps.dns_per_second, BURST_NS))
        return (struct fault){0};
    return refusal("The sandbox sends DNS queries too fast (caps.dns_per_second).");
}

/* A record is never refused, so its cost is always taken. */
void caps_count_record(struct sandbox *sandbox, size_t size)
{
    sandbox->uncounted_audit += size;
    if (sandbox->uncounted_audit < AUDIT_BATCH)
        return;
    pace_take(&sandbox->usage->audit, uv_hrtime(),
              sandbox->uncounted_audit * SECOND_NS / sandbox->worker->caps.audit_per_second,
              UINT64_MAX);
    sandbox->uncounted_audit = 0;
}

bool caps_audit_is_spent(const struct sandbox *sandbox)
{
    uint64_t now_ns = loop_now(&sandbox->worker->loop) * (SECOND_NS / 1000);
    return pace_owes_more_than(&sandbox->usage->audit, now_ns, BURST_NS);
}
