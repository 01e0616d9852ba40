/* One request to the control API, from its head to its answer. */
#pragma once

#include "audit/follow.h"
#include "http/reply.h"
#include "http/stream.h"
#include "supervisor/routes.h"
#include "supervisor/state.h"

struct call {
    struct supervisor *supervisor;
    struct caller caller;
    struct conn *conn; /* while the stream is joined */
    struct stream stream;
    struct arena arena;

    struct head head;
    struct target target;
    struct sandbox *subject; /* the one that the path names, if there is one, for the handler */
    struct buffer body;
    struct deadline body_due;

    /* A handler sets these, through the functions below. */
    unsigned status;
    json_t *answer;
    struct fields fields;
    struct record record; /* a change's */

    struct job job;
    struct follower *follower;
    struct node in_streams;
    struct task reap;
};

/* Returns the stream for the server to join. The call frees itself. */
struct stream *call_open(struct supervisor *supervisor, const struct caller *caller,
                         struct conn *conn);

/* Ends the call. An answer that is not complete is broken off. */
void call_retire(struct call *call);

/* Takes over `answer`, which is NULL for none. */
void call_succeed(struct call *call, unsigned status, json_t *answer);

/* Each answers with a problem, and is false. `reason` is what the audit record gives, and
 * REASON_NONE stands for a request that is at fault itself. The second takes over the diff. */
PRINTF_LIKE(4, 5)
bool call_refuse(struct call *call, unsigned status, enum reason reason, const char *format, ...);
bool call_object(struct call *call, unsigned status, enum reason reason,
                 struct objection *objection);

void call_add_field(struct call *call, struct slice name, const char *value);

/* For an answer that is no JSON: sends it at once. */
void call_send(struct call *call, struct reply reply);

/* The body, for the caller to release; or NULL, having refused. */
json_t *call_read_json(struct call *call);
