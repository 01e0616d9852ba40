/* The audit file. Records are numbered, and written in batches. When the disk refuses them
 * they wait in memory, and the owner is told so that it can stop new requests. */
#pragma once

#include "audit/record.h"
#include "io/loop.h"

struct audit_events {
    const struct sandbox_spec *(*find_sandbox)(void *owner, uint64_t mark);
    void (*on_availability)(void *owner, bool is_available);
};

struct audit_log {
    struct loop *loop;
    const struct audit_events *events;
    void *owner;
    const char *path;
    uint64_t max_size; /* 0 for no bound; the owner may change it at any time */
    int fd;
    char gateway[65];

    uint64_t seq; /* of the last record */
    uint64_t run; /* makes request ids unique across relays; see audit_log_begin_run() */
    struct buffer unwritten;
    uint64_t lost;
    bool is_available;

    struct task write;
    struct deadline retry;
};

/* Appends to `path`, which must outlive the log, and goes on from its last sequence number. */
MUST_CHECK bool audit_log_open(struct audit_log *log, struct loop *loop, const char *path,
                               const struct audit_events *events, void *owner, struct error *error);

void audit_log_add(struct audit_log *log, const struct record *record);
void audit_log_admin(struct audit_log *log, const char *action, const char *detail);

/* Records that a relay starts. Its requests' ids carry that record's number. */
void audit_log_begin_run(struct audit_log *log, const char *action);

/* Writes what it can. Does nothing to a log that is zeroed. */
void audit_log_close(struct audit_log *log);
