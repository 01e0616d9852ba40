/* What two policies say about one destination, for one class of methods at a time. */
#pragma once

#include "rules/diff_parts.h"

enum {
    STEPS_PER_SCRATCH_BYTE = 4 /* so the budget bounds that memory too */
};

/* Requests that differ at most in their paths. */
struct manner {
    struct slice method;
    bool is_websocket;
    bool hides_method; /* with a `_method` query key */
};

/* A rule or a binding, and the readings that its paths match. */
struct clause {
    const struct rule *rule;
    const struct binding *binding;
    struct path_set exact;
    struct path_set loose; /* only for a deny or a rule that narrows; it has CLASS_UNBOUNDED */
};

/* One policy's part. A request is allowed if all its readings are in `allowed`, and narrows if any
 * is in `narrowing`. */
struct side {
    const struct policy *policy;
    struct verdict verdict;         /* on the destination */
    bool is_unread;                 /* that verdict is also the one on every request */
    const struct binding *bindings; /* the host's, if guests' credentials are removed there */
    struct clause *clauses;
    size_t clause_count;

    struct path_set allowed, narrowing; /* for the present manner */
};

struct site {
    struct comparison *comparison;
    struct destination to;
    struct side old, new;
    struct path_space space;
    struct path_set all, none;
    size_t judging_steps; /* what it costs to ask the judge */
    size_t method_steps;  /* and to go through the clauses' methods */
    bool allows_more;     /* a request has been found that only `new` allows */
    bool has_oddities;    /* only `new` allows some request that is hard to read */
    struct arena arena;

    struct manner manner;
    struct path_set shared; /* what both allow */
    struct path_set gained; /* what only `new` does, once compare_requests() has found any */
    struct arena scratch;   /* for the present manner */
};

/* The readings on which an allow rule or a binding applies, in the present manner. What it adds to
 * a request, it adds only if all the request's readings are among them. */
struct path_set site_reach(const struct site *site, const struct side *side,
                           const struct clause *clause);

/* A new set, in the scratch arena. */
struct path_set site_both(struct site *site, struct path_set a, struct path_set b);

/* As a summary names a rule's host, or with NULL, the destination. */
const char *site_name(struct site *site, const struct host_pattern *host);

/* A request, and what the judge says of it. */
struct trial {
    struct request request;
    struct verdict old, new;
    struct example example;
};

/* What an example must show. It is asked only about requests that `new` allows. */
struct claim {
    bool (*holds)(const struct site *site, const struct trial *trial, const void *context);
    const void *context;
};

/* Looks for a request in the present manner that bears out the claim, among the spellings of a
 * member of one class, or of each in a set but CLASS_ASTERISK. The trial lives in the scratch
 * arena. */
bool site_try_class(struct site *site, size_t index, struct claim claim, struct trial *trial);
bool site_try_set(struct site *site, struct path_set set, struct claim claim, struct trial *trial);

/* Each notes what it finds in the present manner. */
void compare_requests(struct site *site);
void compare_oddities(struct site *site);
void compare_stripping(struct site *site);
void compare_narrowing(struct site *site);
void compare_grants(struct site *site);
