/* A rate that threads and processes can share. Each use runs up a debt of time, and the clock pays
 * it off. The zero value owes nothing. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define SECOND_NS UINT64_C(1000000000)

struct pace {
    _Atomic uint64_t paid_until_ns;
};

/* Adds to the debt, unless that would take it past `debt_max_ns`. */
static inline bool pace_take(struct pace *pace, uint64_t now_ns, uint64_t cost_ns,
                             uint64_t debt_max_ns)
{
    uint64_t seen = atomic_load(&pace->paid_until_ns);
    for (;;) {
        uint64_t debt = (seen > now_ns ? seen - now_ns : 0) + cost_ns;
        if (debt > debt_max_ns)
            return false;
        if (atomic_compare_exchange_weak(&pace->paid_until_ns, &seen, now_ns + debt))
            return true;
    }
}

static inline bool pace_owes_more_than(const struct pace *pace, uint64_t now_ns, uint64_t debt_ns)
{
    return atomic_load_explicit(&pace->paid_until_ns, memory_order_relaxed) > now_ns + debt_ns;
}
