/* The audit log. Records are numbered, and written in batches. When the disk refuses them
 * they wait in memory, and the owner is told so that it can stop new requests. */
#pragma once

#include "audit/metrics.h"
#include "audit/store.h"
#include "io/loop.h"

struct audit_events {
    const struct sandbox_spec *(*find_sandbox)(void *owner, uint64_t mark);
    void (*on_availability)(void *owner, bool is_available);
};

/* Is told when records have reached the file. It must not add any. */
struct audit_listener {
    struct node node;
    void (*on_written)(struct audit_listener *listener);
};

struct audit_log {
    struct loop *loop;
    const struct audit_events *events;
    void *owner;
    uint64_t max_size; /* 0 for no bound; the owner may change it at any time */
    unsigned workers;  /* that send records */
    char gateway[65];

    uint64_t seq;  /* of the last record */
    uint64_t run;  /* makes request ids unique across relays; see audit_log_begin_run() */
    uint64_t lost; /* since it was last available */
    bool is_available;

    struct audit_store store;
    struct metrics metrics;
    struct list listeners;
    struct task write;
    struct deadline look;
};

/* Appends to `path`, and goes on from the last sequence number, of which `state_dir` keeps a copy.
 * `log` is zeroed, but for `max_size` and `workers`. */
MUST_CHECK bool audit_log_open(struct audit_log *log, struct loop *loop, const char *path,
                               const char *state_dir, const struct audit_events *events,
                               void *owner, struct error *error);

void audit_log_add(struct audit_log *log, const struct record *record);
void audit_log_admin(struct audit_log *log, const char *action, const char *detail);

/* Writes now what would be written at the end of the turn. No event comes from within it. */
void audit_log_flush(struct audit_log *log);

/* Records that a relay starts. Its requests' ids carry that record's number. */
void audit_log_begin_run(struct audit_log *log, const char *action);

/* Writes what it can. Does nothing to a log that is zeroed. */
void audit_log_close(struct audit_log *log);
