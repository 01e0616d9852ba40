/* One change to a fleet: read what it touches, edit that, judge it, and write it if nothing that
 * was read has changed since. Only the gateways that it touches are read, so its cost does not grow
 * with the fleet, and changes to different gateways do not stand in each other's way. */
#pragma once

#include "fleet/session.h"
#include "rules/diff.h"
#include "rules/digest.h"
#include "rules/seating.h"

enum {
    LEFT_MAX = 8
};

/* A sandbox that is in etcd, or is to be. */
struct member {
    const char *id;
    struct placement before, after;
    const char *problem; /* why `before` passes nothing, or NULL */
    const char *source;  /* if it is edited: "FILE:LINE" to blame, or "" */

    bool lifts_narrowing;
    bool gets_new_ca; /* once it is checked */

    json_t *left; /* the gateways that it was on before, which may not have heard; or NULL */
    int64_t index_revision, narrowed_revision;
    struct standing *was, *will_be; /* NULL for one that passes nothing */
};

/* One gateway's part. */
struct site {
    const char *name;
    int64_t stamp;
    size_t count; /* of its sandboxes, once the proposal is carried out */
    struct shelf assigned, narrowed;
    struct seating seating;
    bool is_given_any, is_in_batch;
};

struct proposal {
    struct session *session;
    struct arena arena;
    int64_t revision; /* the latest that was read or written */

    struct shelf stored; /* the policies */
    int64_t policies_stamp;
    struct catalog old, new;
    struct map policy_sources; /* the file of each that is edited */
    struct map members, sites;
    json_t *kept;

    /* Once it is checked. */
    struct member **sorted; /* by id, and ending in NULL */
    size_t change_count;    /* of policies and sandboxes */
    bool touches_policies;
    struct digest digest; /* of all that it would do */
};

/* Reads the policies. `proposal` is to be freed also after a failure. */
MUST_CHECK bool proposal_open(struct proposal *proposal, struct session *session,
                              struct error *error);
void proposal_free(struct proposal *proposal);

/* Each reads gateways' parts: those of the sandboxes, of one gateway, or of all. */
MUST_CHECK bool proposal_read_sandboxes(struct proposal *proposal, const char *const *ids,
                                        size_t count, struct error *error);
MUST_CHECK bool proposal_read_site(struct proposal *proposal, const char *gateway,
                                   struct error *error);
MUST_CHECK bool proposal_read_all(struct proposal *proposal, struct error *error);

/* After the edits: reads the gateways of sandboxes that have narrowed, and that the edits may open
 * again. One whose two policies lie neither within the other is closed. */
MUST_CHECK bool proposal_read_closed(struct proposal *proposal, struct error *error);

/* One that was asked for, or is on a gateway that was read. Its `after` may be edited, if its
 * `source` is set and the gateway has been read. A `sealed_ca` of NULL asks for a new one. */
struct member *proposal_find(const struct proposal *proposal, const char *id);

/* The result lasts as long as the proposal. Takes over `json`. */
json_t *proposal_keep(struct proposal *proposal, json_t *json);

void proposal_put_policy(struct proposal *proposal, const struct policy *policy, const char *path);

/* Removes all that has not been edited. Every gateway must have been read. */
void proposal_prune(struct proposal *proposal);

/* Sorts the members, and finds how each stands now. It comes once, after the last read. */
void proposal_survey(struct proposal *proposal);

/* Does that too. Validates it as a whole, and adds what it widens and narrows to `diff`. */
MUST_CHECK bool proposal_check(struct proposal *proposal, struct diff *diff, struct error *error);

enum policy_change {
    POLICY_KEPT,
    POLICY_WRITTEN,
    POLICY_REMOVED
};

/* For one that is in etcd, or has been put. */
enum policy_change proposal_policy_change(const struct proposal *proposal, struct slice name);
bool member_is_changed(const struct member *member);

enum commit_outcome {
    COMMIT_DONE,
    COMMIT_CONFLICT, /* something has changed since it was read, so draw it up again */
    COMMIT_FAILED,
};

/* One that is too large for a transaction is written in several: policies first, removals of
 * policies last. `*first_revision` is set by the first that is, unless it has been already. */
enum commit_outcome proposal_commit(struct proposal *proposal, int64_t *first_revision,
                                    struct error *error);
