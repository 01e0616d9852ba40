/* A sandbox as one worker knows it. */
#pragma once

#include "audit/record.h"
#include "ca/leaf.h"
#include "channel/usage.h"
#include "dns/book.h"
#include "upstream/pool.h"

/* What the supervisor says of it. It borrows everything. */
struct sandbox_terms {
    struct address address;
    const struct policy *policy;
    bool is_narrowing;
    struct slice narrowed_from, context, ca_pem, book;
    struct slice inbound; /* of `struct opening` */
};

struct sandbox {
    struct worker *worker;
    uint32_t mark;
    struct address address;
    const struct policy *policy; /* held */
    uint64_t policy_serial;      /* rises when that or `narrowed_from` changes */
    struct slice narrowed_from, context, ca_pem;
    struct openings inbound;
    struct book book;
    struct arena arena;
    struct usage *usage;
    struct share *share;
    size_t uncounted_audit;

    bool has_asked_to_narrow;
    bool is_narrowing; /* it has the narrower policy, but other workers may not yet */

    struct conn_group guests;
    struct list exchanges, visits;
    size_t visit_count;
    size_t gathered; /* bytes of bodies that are held to be signed */
    struct leaf_cache leaves;
    struct pool pool;
    struct task reap;
};

/* Adds or changes a sandbox. Its address never changes. False if the terms cannot be read. */
MUST_CHECK bool sandbox_put(struct worker *worker, uint32_t mark,
                            const struct sandbox_terms *terms);

/* Cuts the requests, tunnels and upstream connections that are no longer allowed. */
void sandbox_review(struct sandbox *sandbox);

/* Cuts all its connections, and forgets it. It frees itself. */
void sandbox_remove(struct sandbox *sandbox);

/* The same, and the records of its open requests say that their leave was withdrawn. */
void sandbox_revoke(struct sandbox *sandbox);

/* Asks the supervisor, unless an answer is awaited already. sandbox_on_narrowed() is the answer. */
void sandbox_ask_to_narrow(struct sandbox *sandbox, struct slice target);
void sandbox_on_narrowed(struct sandbox *sandbox, bool has_failed);

/* Completes the record with the time, the sandbox and, unless it names a policy, the present policy
 * and context. */
void sandbox_audit(struct sandbox *sandbox, struct record *record, struct fault fault);
