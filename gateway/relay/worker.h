/* One thread of the relay. Each has its own loop, listeners, channel, and copy of the policies, and
 * they share only the counters of usage, so no request takes a lock. */
#pragma once

#include "audit/fold.h"
#include "channel/channel.h"
#include "channel/settings.h"
#include "io/socket.h"
#include "relay/sandbox.h"
#include "relay/secrets.h"

struct worker {
    unsigned index, worker_count;
    const uint8_t *ticket_key;
    struct usage *usage;

    struct loop loop;
    struct channel channel;
    struct arena arena;
    struct settings settings;
    struct caps caps;
    struct tls_context *guest_tls;
    struct dialler dialler;
    struct arena own_networks, upstream;

    struct map secrets;    /* by name */
    uint64_t values_taken; /* rises with each new value of a secret */
    struct map policies;   /* by key */
    struct map sandboxes_by_mark, sandboxes_by_address;
    uint64_t applied; /* the last change's serial */
    struct task confirm;

    struct listener listener;
    struct watch *dns, *drops, *visits;
    struct map awaiting_leaf; /* ticket to guest */
    uint64_t last_ticket, last_request;

    uint64_t busy_until; /* batches of records that begin before this may wait longer */
    struct buffer records;
    struct fold fold;
    struct deadline records_due, fold_due;
    bool audit_has_failed;

    uint64_t last_moment;
    struct deadline drain_check, drain_limit, last_moment_check;
};

/* Runs until the supervisor has it drain, or goes away. The first four members must be set. */
MUST_CHECK bool worker_run(struct worker *worker, struct error *error);

/* changes.c: MESSAGE_CHANGE, and the end of all that such messages brought. */
message_handler worker_apply_change;
void worker_forget_all(struct worker *worker);

/* A number for a request or connection that no other in this relay has. */
static inline uint64_t worker_next_serial(struct worker *worker)
{
    return worker->last_request++ * worker->worker_count + worker->index + 1;
}

/* Sends every record and count that is still waiting. */
void worker_flush_records(struct worker *worker);

/* Whether a record written now can be expected to reach the disk. */
bool worker_can_audit(const struct worker *worker);
