/* What the files that warn share. */
#pragma once

#include <libpsl.h>

#include "rules/lint.h"

struct lint {
    lint_callback *warn;
    void *context;
    psl_ctx_t *suffixes; /* the Public Suffix List, or NULL */
    struct map given;
    size_t pairs_compared; /* of paths, in this policy's search for swallowed rules */
    struct arena arena;
};

/* Passes the warning on, unless that line has had it already. */
void lint_warn(struct lint *lint, unsigned line, const char *warning);
#define WARN(lint, line, ...) lint_warn(lint, line, arena_printf(&(lint)->arena, __VA_ARGS__))

/* Warns of an allow rule's wildcard, the louder if strangers can get names under it. */
void lint_wildcard(struct lint *lint, const struct rule *rule);

/* Warns of grants that make a rule's methods or paths count for nothing. */
void lint_undone_limits(struct lint *lint, const struct policy *policy);
