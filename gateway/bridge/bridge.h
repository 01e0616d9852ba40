/* The wire: the bridge, its ports, and all that steers guests' traffic to the relay. */
#pragma once

#include "bridge/intake.h"
#include "io/loop.h"
#include "rules/objection.h"

struct bridge;

struct bridge_events {
    void (*on_own_networks)(void *owner);                      /* they have changed */
    void (*on_broken)(void *owner, const struct error *error); /* the ports are sealed by then */
};

/* Checks that the configuration fits this host, and changes nothing. Borrows `config`. */
struct bridge *bridge_plan(struct loop *loop, const struct config *config,
                           const struct bridge_events *events, void *owner, struct error *error);

/* Builds everything, with every guest port sealed. */
MUST_CHECK bool bridge_build(struct bridge *bridge, unsigned workers, struct error *error);

/* From now on, bridge_seat() attaches a port, and so does its appearing. */
void bridge_allow_attaching(struct bridge *bridge);

/* Seals the ports and removes the rules. The bridge stays, since a port that is let go becomes an
 * ordinary interface of the host. Accepts NULL. */
void bridge_close(struct bridge *bridge);

/* Whether bridge.ports of another configuration fits this host, and then borrowing that one. */
MUST_CHECK bool bridge_check(struct bridge *bridge, const struct config *config,
                             struct error *error);
void bridge_reconfigure(struct bridge *bridge, const struct config *config);

/* The marks that sandboxes can be known by, in turn and round again; 0 gives the first. */
uint32_t bridge_mark_after(uint32_t mark);

/* Whether the sandbox's port and address are free of the host's own use. Changes nothing. */
MUST_CHECK bool bridge_check_seat(struct bridge *bridge, const struct sandbox_spec *sandbox,
                                  struct objection *objection);

/* A sandbox moves by leaving its seat, and then taking another. Each does nothing if that has been
 * done, or if the sandbox is parked. */
void bridge_unseat(struct bridge *bridge, uint32_t mark);
MUST_CHECK bool bridge_seat(struct bridge *bridge, uint32_t mark,
                            const struct sandbox_spec *sandbox, struct error *error);

uint32_t bridge_index(const struct bridge *bridge);
const struct intake *bridge_intake(const struct bridge *bridge);
struct networks bridge_own_networks(const struct bridge *bridge);
bool bridge_is_attached(const struct bridge *bridge, uint32_t mark);
