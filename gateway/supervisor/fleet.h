/* The sandboxes that a fleet assigns to this gateway. They are in the registry like any other, but
 * stand under the fleet's policies, and their CAs are never on this gateway's disk. */
#pragma once

#include "fleet/mirror.h"
#include "supervisor/jobs.h"

/* One entry of etcd's, and what has become of it. */
struct assignment {
    struct supervisor *supervisor;
    char id[SANDBOX_ID_MAX + 1];
    struct sandbox *sandbox; /* NULL while it is left out */
    int64_t created;
    uint64_t assigned_serial, narrowed_serial; /* of the items that it was last judged by */
    uint64_t ca_hash;

    char *problem; /* or NULL */
    int64_t problem_revision;

    /* While a reply is held for a narrowing that etcd has yet to take. */
    struct narrowing_write write;
    struct deadline patience;
};

struct fleet {
    bool is_joined; /* false for a gateway that stands alone */
    struct mirror mirror;
    struct job job;

    /* As of the last job. */
    struct catalog catalog;
    struct map assignments; /* by id */
    uint64_t policies_serial;
    int64_t revision;
    bool is_open;
    json_t *strays; /* the problems that are no assignment's */
};

/* fleet.c. Each does nothing for a gateway that stands alone. */
MUST_CHECK bool fleet_open(struct supervisor *supervisor, struct error *error);
void fleet_start(struct supervisor *supervisor);
void fleet_leave(struct supervisor *supervisor);
void fleet_free(struct fleet *fleet);

/* Within a reload's job, once the new file is installed. Leaves the earlier keys in `keys`. */
void fleet_reconfigure(struct supervisor *supervisor, struct fleet_keys *keys);

/* For the API's status; NULL if it stands alone. */
json_t *fleet_describe(const struct fleet *fleet);
size_t fleet_problem_count(const struct fleet *fleet);

/* assignments.c. Within a job, makes the registry say what the mirror's shelves do. With new terms,
 * `earlier` is the catalog that the sandboxes stood under. With NULL, only what has changed on the
 * shelves or is left out is looked at. */
void assignments_update(struct supervisor *supervisor, const struct catalog *earlier);
void assignment_free(void *value);

/* Says it once, and keeps it for the report. `problem` may be NULL. */
void assignment_set_problem(struct assignment *assignment, const char *problem);

/* Has etcd record the narrowing; narrowing_answer() follows. `to` is borrowed until then. */
void assignment_narrow(struct assignment *assignment, const char *to);

static inline bool assignment_is_narrowing(const struct assignment *assignment)
{
    return assignment && deadline_is_set(&assignment->patience);
}

/* Adds to the audit log, and to the gateway's own output, an entry that opens nothing. */
void fleet_audit_refusal(struct supervisor *supervisor, struct slice sandbox_id, const char *text);
