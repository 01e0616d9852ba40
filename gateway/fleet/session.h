/* A command's side of etcd. It has nothing else to do meanwhile, so each call waits. */
#pragma once

#include "fleet/entries.h"
#include "fleet/keys.h"

struct session {
    const char *prefix;
    struct fleet_keys keys;

    struct loop loop;
    struct etcd etcd;
    struct etcd_answer answer;
    struct error failure;
    bool is_open, has_failed, may_pass;
};

/* It connects to nothing yet, and borrows all it is given. `session` starts zeroed, and is to be
 * closed also after a failure. */
MUST_CHECK bool session_open(struct session *session, const struct fleet_settings *settings,
                             const struct endpoint *resolvers, size_t resolver_count,
                             struct error *error);
void session_close(struct session *session);

/* Tries one member after another, for a bounded time, so a write may be sent twice: its conditions
 * must make that harmless. Leaves `txn` empty. The answer lasts until the next call. */
const struct etcd_answer *session_transact(struct session *session, struct txn *txn,
                                           struct error *error);

/* The same for one with no conditions. */
const struct etcd_answer *session_read(struct session *session, struct txn *txn,
                                       struct error *error);
