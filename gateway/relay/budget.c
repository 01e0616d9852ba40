#include "relay/budget.h"

/* A `limit` of 0 is none. */
static bool take(_Atomic uint64_t *used, uint64_t limit, uint64_t amount, uint64_t ahead)
{
    if (!limit) {
        atomic_fetch_add_explicit(used, amount, memory_order_relaxed);
        return true;
    }
    uint64_t seen = atomic_load(used);
    do {
        if (seen > limit || amount > limit - seen || ahead > limit - seen - amount)
            return false;
    } while (!atomic_compare_exchange_weak(used, &seen, seen + amount));
    return true;
}

struct fault budget_take_connection(struct sandbox *sandbox, struct conn *conn)
{
    _Atomic uint64_t *count = &sandbox->usage->connections;
    if (!conn_is_counted(conn) && !take(count, sandbox->policy->limits.connections, 1, 0))
        return fault_of(REASON_LIMIT_EXCEEDED,
                        "The sandbox has as many connections open as its policy allows. Close one, "
                        "or reuse one.");
    conn_count_in(conn, count);
    return (struct fault){0};
}

struct fault budget_take_request(struct sandbox *sandbox)
{
    uint64_t rate = sandbox->policy->limits.requests_per_second;
    if (!rate || pace_take(&sandbox->usage->requests, uv_hrtime(), SECOND_NS / rate, SECOND_NS))
        return (struct fault){0};
    return (struct fault){.reason = REASON_LIMIT_EXCEEDED,
                          .detail =
                              "The sandbox sends requests faster than its policy allows. Wait "
                              "a second, and slow down.",
                          .is_temporary = true};
}

struct fault budget_take_upload(struct sandbox *sandbox, uint64_t len, uint64_t announced)
{
    if (take(&sandbox->usage->bytes_up, sandbox->policy->limits.bytes_up, len, announced))
        return (struct fault){0};
    return fault_of(REASON_LIMIT_EXCEEDED,
                    "This would pass the total of bytes that the sandbox's policy lets it send. "
                    "Retrying will not help; only the operator can raise it.");
}
