/* The tightest policy that allows what a sandbox did. */
#pragma once

#include "learn/history.h"
#include "rules/config.h"

/* `present` is the sandbox's policy, or NULL if that is not known; its `narrow_to` names are looked
 * up in `config`. Where it allowed a request by a rule, the draft goes no further than that rule.
 * Adds to the history's notes. The caller frees the result, which always enforces. */
struct policy *draft_policy(struct history *history, const struct config *config,
                            const struct policy *present, struct slice name, struct error *error);
