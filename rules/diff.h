/* What a change widens and narrows. It compares what policies permit, not their text, and what it
 * cannot show to be no wider, it calls wider. The work on any two policies is bounded. */
#pragma once

#include <jansson.h>

#include "rules/config.h"

enum {
    DIFF_LISTED_MAX = 100 /* in each direction, so that narrowings never crowd out a widening */
};

/* A policy, and the configuration in which its `narrow_to` names are looked up. */
struct stance {
    const struct config *config;
    const struct policy *policy;
};

/* The zero value is no change. It borrows nothing. */
struct diff {
    bool is_wider;
    bool is_cut; /* there are more changes than are listed */
    json_t *widenings, *narrowings;
};

/* Each adds its findings to `diff`. `subject` says whose they are, such as "sandbox dev1".
 * Policies must have passed diff_check_narrowing(), as those of a configuration have. */
void diff_policies(struct diff *diff, const char *subject, struct stance old, struct stance new);
void diff_inbound(struct diff *diff, const char *subject, struct openings old, struct openings new);
void diff_configs(struct diff *diff, const struct config *old, const struct config *new);

/* For a widening that shows in no configuration. */
void diff_add_widening(struct diff *diff, const char *subject, const char *kind,
                       const char *summary);

/* Whether `new` permits anything that `old` does not. */
bool diff_is_wider(struct stance old, struct stance new);

/* Fails, with the rule's line and an example, if the policy narrows to one that is wider. */
MUST_CHECK bool diff_check_narrowing(struct stance stance, unsigned *line, struct error *error);

/* As the API and --json give it. The caller releases it. */
json_t *diff_json(const struct diff *diff);

/* Leaves it as no change. */
void diff_free(struct diff *diff);
