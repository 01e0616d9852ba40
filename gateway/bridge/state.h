/* What bridge.c, host.c, seats.c and repair.c share. */
#pragma once

#include "bridge/bridge.h"
#include "bridge/ports.h"
#include "bridge/routes.h"
#include "bridge/ruleset.h"

/* It is zeroed unless the bridge is in another network namespace than the host's. */
struct host {
    struct netlink netlink, monitor;
    struct watch *watch;
    struct survey survey;
};

struct bridge {
    struct loop *loop;
    const struct config *config;
    const struct bridge_events *events;
    void *owner;

    struct netlink netlink, monitor;
    struct watch *watch;
    struct survey survey;
    struct host host;
    struct ports ports;
    struct map seats; /* by mark */
    struct ruleset *ruleset;
    struct intake intake;
    bool must_survey, must_reroute, has_failed;
    struct error failure;
};

/* Sealing an interface that the host itself needs would cut the operator off. */
MUST_CHECK bool bridge_check_port(const struct bridge *bridge, const struct link *link,
                                  struct error *error);

/* Seals the ports, and tells the owner of `failure`. */
void bridge_give_up(struct bridge *bridge);

MUST_CHECK bool host_follow(struct bridge *bridge, struct error *error);
void host_close(struct host *host);

void seat_free(void *value);

/* Keeps the events of new filters from the monitor, or a repair could overrun it and so call for
 * another. On failure errno is the cause. */
MUST_CHECK bool repair_mute_additions(struct netlink *monitor);

/* Puts back a filter that the event says was removed. A route waits for repair_routes(). */
void repair_on_event(struct bridge *bridge, const struct nlmsghdr *message);
void repair_routes(struct bridge *bridge);

/* For when events were missed. */
void repair_all(struct bridge *bridge);
