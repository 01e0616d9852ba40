/* One call of the control API, on a connection of its own. */
#pragma once

#include <jansson.h>

#include "cli/peer.h"

struct api_request {
    const char *method, *target; /* the target is already escaped */
    const json_t *body;          /* or NULL */
    const char *if_match;        /* a policy's hash, or NULL */

    /* If set, it is given the body of a 200 piece by piece, with no limit on its size or time,
     * until it returns false. */
    bool (*on_body)(void *context, struct slice bytes);
    void *context;
};

struct api_reply {
    unsigned status;
    json_t *json; /* an object, for the caller to release; NULL for a 204 or a stream */
};

enum api_outcome {
    API_ANSWERED, /* with any status; the other outcomes fill in `error` and leave no reply */
    API_ABSENT,   /* nothing listens there */
    API_LOST,     /* the answer is late or cut short, so a change may or may not have been made */
    API_FAILED,
};

enum api_outcome api_call(const struct peer *peer, const struct api_request *request,
                          struct api_reply *reply, struct error *error);

/* Fills in `error` from a reply that is a problem. */
void api_describe_problem(const struct api_reply *reply, struct error *error);
