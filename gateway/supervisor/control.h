/* Where the control API listens, and who is calling. */
#pragma once

#include "io/conn.h"
#include "io/socket.h"
#include "rules/config.h"
#include "rules/digest.h"

struct supervisor;

/* What the TCP listener needs. The zero value is for a gateway that has none. */
struct control_keys {
    struct tls_context *tls;
    struct digest client_ca;
};

MUST_CHECK bool control_keys_load(struct control_keys *keys, const struct config *config,
                                  struct error *error);
void control_keys_free(struct control_keys *keys);

struct control {
    struct listener local, remote;
    struct control_keys keys;
    struct conn_group local_clients, remote_clients;
    struct list strangers; /* remote clients in their handshake, oldest first */
    size_t stranger_count;
    _Atomic uint64_t reader_count; /* remote clients that are no admins */
    struct list streams;           /* the calls that follow the audit log */
};

struct caller {
    char name[72]; /* "uid:0", or "cert:" and a common name */
    bool is_remote;
    struct digest client_ca; /* what it was verified against */
};

enum role {
    ROLE_NONE,
    ROLE_READER,
    ROLE_ADMIN
};

/* By the configuration as it is now, however long ago the caller connected. */
enum role control_role_of(const struct supervisor *supervisor, const struct caller *caller);

MUST_CHECK bool control_open(struct supervisor *supervisor, struct error *error);

/* After a reload. Leaves the earlier keys in `keys`. */
void control_take_keys(struct supervisor *supervisor, struct control_keys *keys);

/* Ends the event streams of callers who have hung up, or who may no longer read. */
void control_review_streams(struct supervisor *supervisor);

void control_close(struct supervisor *supervisor);
