/* The changes that Postern makes to a message, but for signing and masking. */
#pragma once

#include "http/message.h"
#include "rules/judge.h"

/* Removes routing metadata and, where the verdict says so, the guest's own credentials. For a
 * request's headers and for its trailers. */
void rewrite_request_fields(struct fields *fields, const struct policy *policy,
                            const struct verdict *verdict);

/* The head to send: `head` without what must be removed, in origin form, and with `secret` where
 * the verdict's binding puts it. It borrows `head` and `arena`, and leaves `head` as it was. */
struct head rewrite_request(const struct head *head, const struct request *request,
                            const struct policy *policy, const struct verdict *verdict,
                            struct slice secret, struct arena *arena);

/* A policy, and what it says of one request. */
struct ruling {
    const struct policy *policy;
    const struct verdict *verdict;
};

/* Whether `now` would take something out of this request that `before` left in. */
bool rewrite_removes_more(const struct head *head, const struct request *request,
                          struct ruling before, struct ruling now);

void rewrite_reply_fields(struct fields *fields);
