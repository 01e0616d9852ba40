/* What bridge.c and seats.c share. */
#pragma once

#include "bridge/bridge.h"
#include "bridge/ports.h"
#include "bridge/routes.h"
#include "bridge/ruleset.h"

struct bridge {
    struct loop *loop;
    const struct config *config;
    const struct bridge_events *events;
    void *owner;

    struct netlink netlink, monitor;
    struct watch *watch;
    struct survey survey;
    struct ports ports;
    struct map seats; /* by mark */
    struct ruleset *ruleset;
    struct intake intake;
    bool must_survey, has_failed;
    struct error failure;
};

/* Sealing an interface that the host itself needs would cut the operator off. */
MUST_CHECK bool bridge_check_port(const struct bridge *bridge, const struct link *link,
                                  struct error *error);

void seat_free(void *value);
