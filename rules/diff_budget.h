/* The work that a comparison may still do. Policies arrive by the API, and a few path patterns can
 * be made to cost any amount, so every loop whose length a policy decides is paid for here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A step is a few nanoseconds. */
#define BUDGET_STEPS ((size_t)100 * 1000 * 1000)

struct budget {
    size_t steps;
};

/* False once it has run out. What is worked out from then on is incomplete. */
static inline bool budget_spend(struct budget *budget, size_t steps)
{
    budget->steps -= steps < budget->steps ? steps : budget->steps;
    return budget->steps > 0;
}
