/* A draft in the making, which draft.c and inherit.c share. */
#pragma once

#include "learn/draft.h"

struct draft {
    struct history *history;
    const struct config *config;
    struct policy present; /* a shallow copy that enforces; empty if there is none */
    struct policy result;  /* borrows from all of these */
    struct map rules_by_text;
    bool *used_bindings; /* for each of the present ones */
    struct arena arena;
};

static inline bool *draft_uses(const struct draft *draft, const struct binding *binding)
{
    return &draft->used_bindings[binding - draft->present.bindings];
}

/* A rule that differs from an earlier one by its methods alone is merged into it. */
void draft_add_rule(struct draft *draft, struct rule rule);

/* The policy that the present one narrows to on some request that `rule` allows, or empty. */
struct slice inherit_narrowing(const struct draft *draft, const struct rule *rule);

/* Adds the present allow rules that cover `to`, for that host alone. False if there is none. */
bool inherit_rules_for(struct draft *draft, const struct destination *to);

/* Once all else is allowed: what narrow_to needs, then denies, credentials and settings. */
void inherit_the_rest(struct draft *draft);
