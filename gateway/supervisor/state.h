/* What the supervisor's files share. */
#pragma once

#include "audit/log.h"
#include "bridge/bridge.h"
#include "channel/channel.h"
#include "secrets/keyring.h"
#include "supervisor/control.h"
#include "supervisor/embedding.h"
#include "supervisor/fleet.h"
#include "supervisor/hook.h"
#include "supervisor/inputs.h"
#include "supervisor/registry.h"

/* The relay process, and the channels to its workers. */
struct child {
    uv_process_t process;
    bool is_running;
    bool is_present; /* until the process is reaped and every channel is read to its end */
    int64_t exit_status;
    int exit_signal;

    struct child_link {
        struct supervisor *supervisor;
        struct channel channel;
        bool is_ready;
        uint64_t applied; /* the serial of the last change */
    } links[WORKERS_MAX];
    struct deadline patience;
};

/* For starting, for applying a change, and for stopping beyond the drain's own limit. */
enum {
    PATIENCE_MS = DRAIN_TIMEOUT_MS + 5000
};

/* What the relay has been told of, and how many use each. */
struct briefing {
    struct map policies; /* by key */
    struct map secrets;  /* by name */
    uint64_t last_moment;
    bool must_resend; /* the secrets, caps and upstream.networks, which may have changed */
};

struct visits {
    struct listener listener;
    int pair[2]; /* the second is the relay's, and outlives each one */
    bool has_pair;
    struct entrance *entrances; /* one for each published port */
};

struct supervisor {
    const struct config *config;
    struct config *reloaded; /* `config`, unless that is still the caller's */
    struct config *replaced; /* by the running job; sandboxes on their way out borrow from it */
    const struct embedding *embedding; /* or NULL */
    struct inputs inputs;
    struct keyring keyring;
    struct registry registry;
    struct briefing briefing;
    struct fleet fleet;
    int lock_fd;

    struct loop loop;
    uv_signal_t signals[3];
    struct audit_log audit;
    struct bridge *bridge;
    struct control control;
    struct visits visits;
    struct child child;
    struct deadline restart;

    struct jobs jobs;
    struct job hangup, upkeep;
    struct hook hook;
    struct deadline tick;
    uint64_t ticks;
    int64_t boot_time_ms; /* by the clock as it was last seen to be set */

    bool has_served, is_stopping, has_failed;
    struct error *error;
};

/* supervisor.c */
void supervisor_on_child_ready(struct supervisor *supervisor);
void supervisor_on_child_gone(struct supervisor *supervisor);
bool supervisor_is_serving(const struct supervisor *supervisor);

/* Completes an admin record, and adds it. `sandbox` may be NULL. */
void supervisor_audit(struct supervisor *supervisor, const struct sandbox *sandbox,
                      struct record *record);

/* child.c. After a start, successful or not, supervisor_on_child_gone() follows in the end. */
void child_start(struct supervisor *supervisor);
void child_drain(struct supervisor *supervisor, bool lets_requests_finish);
void child_kill(struct supervisor *supervisor);
bool child_is_ready(const struct supervisor *supervisor);

/* Whether no worker can still be acting on what came before that change. */
bool child_has_applied(const struct supervisor *supervisor, uint64_t serial);

/* Sends `body` to every worker, and wipes it. */
void child_broadcast(struct supervisor *supervisor, enum message type, struct buffer *body);

/* briefing.c: what workers are told. The first is all that a new one needs. */
void briefing_send(struct supervisor *supervisor, struct channel *channel);
void briefing_send_own_networks(struct supervisor *supervisor);
void briefing_send_audit_state(struct supervisor *supervisor);
void briefing_send_last_moment(struct supervisor *supervisor, uint64_t uptime);

/* Tells them of the registry's changed sandboxes. False if there was nothing to tell. */
bool briefing_send_change(struct supervisor *supervisor, uint64_t serial);
void briefing_free(struct briefing *briefing);

/* narrowing.c: MESSAGE_WANT_NARROWING. */
void narrowing_request(struct supervisor *supervisor, struct sandbox *sandbox,
                       struct slice policy_key, struct slice target);

/* For a fleet's sandbox: tells the workers, once any job that is running has ended. */
void narrowing_answer(struct supervisor *supervisor, struct sandbox *sandbox, bool has_failed);

/* tokens.c: the keyring's events, and MESSAGE_WANT_TOKEN from a `struct child_link`. */
MUST_CHECK bool tokens_open_keyring(struct supervisor *supervisor, struct error *error);
message_handler tokens_on_want;

/* visits.c: inbound connections. */
MUST_CHECK bool visits_open(struct supervisor *supervisor, struct error *error);
void visits_close(struct supervisor *supervisor);

/* upkeep.c: what is done each second, starting now. */
void upkeep_start(struct supervisor *supervisor);
void upkeep_stop(struct supervisor *supervisor);

/* The time that expiries go by: the clock's, but for a step that they have not yet followed. */
uint64_t upkeep_now(const struct supervisor *supervisor);
