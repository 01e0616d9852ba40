/* What each sandbox has used of its budgets and caps. The table is the one piece of memory that
 * workers share, with each other and with the supervisor. It holds counters alone, so no value that
 * a relay writes can mislead the supervisor about anything else, and it outlives a relay. */
#pragma once

#include "base/pace.h"
#include "io/share.h"

struct usage {
    _Atomic uint64_t connections;
    _Atomic uint64_t bytes_up;
    struct pace requests, dials, queries, audit;
    struct holdings holdings;
};

enum {
    USAGE_SLOTS = 1 << 16,
    USAGE_TOTAL = USAGE_SLOTS /* one more, with the holdings of all */
};

/* No two live sandboxes have marks with the same slot. */
static inline uint32_t usage_slot(uint32_t mark)
{
    return mark % USAGE_SLOTS;
}

/* Returns the descriptor of a new, zeroed table, or -1. */
int usage_create(struct error *error);

/* Does not take over `fd`. */
struct usage *usage_map(int fd, struct error *error);
void usage_unmap(struct usage *table);
