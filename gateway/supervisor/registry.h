/* The sandboxes, whether of the file, of the API or of a fleet. Only a job edits it. */
#pragma once

#include "base/bucket.h"
#include "ca/authority.h"
#include "channel/usage.h"
#include "rules/seating.h"
#include "supervisor/jobs.h"
#include "supervisor/saved.h"

struct sandbox {
    uint32_t mark;                 /* 0 until it is installed */
    struct standing *standing;     /* likewise NULL */
    struct assignment *assignment; /* NULL unless it is a fleet's */
    uint64_t expires_ms;           /* since the epoch; 0 for never */
    bool must_save_expiry;         /* which has followed a step of the clock */
    char *seat_problem;            /* why the kernel would not give it its place, or NULL */

    struct ca *ca;
    struct pace minting;
    struct bucket unlisted_names; /* that it has had certificates for */
    struct bucket new_scopes;     /* and tokens */
    struct book book;
    struct notes notes; /* `bytes_up` is as last saved */

    const struct policy *briefed; /* what workers have for it; NULL if they do not know it */
    struct node in_changed;
    bool has_moved, is_narrowing, is_gone; /* by the running job */

    struct {
        struct job job;
        struct buffer policy_key, target;
        bool has_failed;
    } narrowing;
};

struct registry {
    struct map by_id;
    struct map by_slot; /* also has those on their way out, whose records are still to come */
    struct seating seating;
    struct list changed;
    uint32_t last_mark;

    int usage_fd;
    struct usage *usage;
};

/* To be freed also after a failure. */
MUST_CHECK bool registry_init(struct registry *registry, struct error *error);
void registry_free(struct registry *registry);

struct sandbox *registry_find(const struct registry *registry, struct slice id);
struct sandbox *registry_find_mark(const struct registry *registry, uint64_t mark);

/* A sandbox of the file that the kernel would not seat, or NULL. */
const struct sandbox *registry_find_unseated(const struct registry *registry);

static inline struct usage *registry_usage(const struct registry *registry,
                                           const struct sandbox *sandbox)
{
    return &registry->usage[usage_slot(sandbox->mark)];
}

/* The steps that can fail come first, and change nothing that a guest could notice. */

/* Whether the host, and the other sandboxes in `seating`, leave the sandbox its seat. */
MUST_CHECK bool registry_check_seat(struct supervisor *supervisor, const struct seating *seating,
                                    const struct sandbox_spec *spec, struct objection *objection);

/* A sandbox with what the state folder has of it, and a new CA if it has none. */
struct sandbox *sandbox_open(const struct config *config, const char *id, struct error *error);

/* The same with a CA from elsewhere, which it takes over. */
struct sandbox *sandbox_open_with(const struct config *config, const char *id, struct ca *ca,
                                  struct error *error);

/* Gives each of the policy's tcp:// names an address, and saves it before any guest can be told.
 * The objection names a field if it is the pool that is full. */
MUST_CHECK bool sandbox_reserve_addresses(struct sandbox *sandbox, const struct config *config,
                                          const struct standing *standing,
                                          struct objection *objection);

/* For one that was never installed. */
void sandbox_free(struct sandbox *sandbox);

/* These cannot fail. Workers and the wire follow when the job has run. */

/* Takes over both. There must be room for a new sandbox. */
void registry_install(struct registry *registry, struct sandbox *sandbox,
                      struct standing *standing);
void registry_touch(struct registry *registry, struct sandbox *sandbox);
void registry_remove(struct registry *registry, struct sandbox *sandbox);

/* Brings the wire into line with the changed sandboxes, and frees those that are gone. */
void registry_settle(struct supervisor *supervisor);

/* Seats every sandbox that is not, apart from those that the running job has yet to. */
void registry_seat_all(struct supervisor *supervisor);

/* Saves the context, and the count of bytes as it is now. */
MUST_CHECK bool registry_save_notes(struct supervisor *supervisor, struct sandbox *sandbox,
                                    struct error *error);

/* For when the relay has gone, and all that it held with it. */
void registry_forget_holdings(struct registry *registry);
