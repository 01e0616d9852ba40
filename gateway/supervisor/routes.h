/* What the control API offers. docs/openapi.yaml describes the same table. */
#pragma once

#include "base/slice.h"

struct call;

struct route_entry {
    const char *method, *path;
    const char *query_keys; /* space-separated; NULL if the query is ignored */

    /* The `action` of its audit record. With one, it is a change, and is handled within a job. */
    const char *action;

    /* Sets the answer, or sends one itself. */
    void (*handle)(struct call *call);
    /* Optional: completes the answer to a change that was made, once that is in force. */
    void (*conclude)(struct call *call);
    bool reads_file;
};

/* What a request's target asks for. */
struct target {
    const struct route_entry *route;
    struct slice sandbox_id, secret_name; /* from the path; each is followed by a NUL */

    bool widens, follows, has_after;
    uint64_t after;
    struct slice only_sandbox;
};

/* Fills in the call's target, as far as it can. False if it has refused the call. */
MUST_CHECK bool routes_resolve(struct call *call);
