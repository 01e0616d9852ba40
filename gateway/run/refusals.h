/* What the gateway refused, gathered from its audit log, and the flag that would allow each. */
#pragma once

#include "audit/reader.h"
#include "rules/policy.h"

struct refusals {
    struct reader reader;
    const struct policy *policy;
    struct map seen;
    struct buffer lines;
    bool has_more;
    bool lacks_secret;
};

/* Starts after the records that the file has now. To be freed also after a failure. */
MUST_CHECK bool refusals_open(struct refusals *refusals, const char *audit_file,
                              const struct policy *policy, struct error *error);

/* Reads what is new. It has to be called now and then, since old records are deleted. */
void refusals_follow(struct refusals *refusals);

/* To standard error, in printable ASCII. Nothing, if there were none. */
void refusals_print(struct refusals *refusals);

void refusals_free(struct refusals *refusals);
