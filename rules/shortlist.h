/* Which of a name's rules a request need be held against, however many the name has.
 *
 * Rules are alike if they differ only in their paths. One whose paths do not match a request can do
 * no more to it than the first rule like it has done already. So the first few of each kind stand
 * for the rest, and those are filed by path, to be found only by a request that they may match. */
#pragma once

#include "rules/policy.h"

/* Links each name's standing rules, and files the others. The names' chains must be complete. */
void shortlist_prepare(struct policy *policy);

struct shortlist {
    const struct rule **rules; /* in the order written */
    size_t count;
};

/* The filed rules of `first`'s name that any reading may match, even loosely; and perhaps more. */
struct shortlist shortlist_for(const struct policy *policy, const struct rule *first,
                               const struct path_readings *readings, struct arena *arena);
