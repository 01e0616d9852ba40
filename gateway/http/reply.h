/* Replies that Postern composes itself. */
#pragma once

#include "http/stream.h"
#include "rules/reason.h"

struct reply {
    struct head head;
    struct slice body;
};

/* Each borrows `arena` and its arguments. */
struct reply reply_make(struct arena *arena, unsigned status, struct slice content_type,
                        struct slice body);

/* RFC 9457's problem+json. `reason` may be NULL. */
struct reply reply_problem(struct arena *arena, unsigned status, const char *reason,
                           const char *detail);

/* A problem with RFC 9209's Proxy-Status, which tells the guest that the origin did not send it. */
struct reply reply_refusal(struct arena *arena, struct fault fault);

/* Sends all of it, as the answer to `request`. */
void reply_send(struct reply *reply, const struct head *request, struct stream *stream);
