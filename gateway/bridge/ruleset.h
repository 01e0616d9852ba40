/* Postern's nftables tables. They belong to one netlink socket: no other program can change or
 * flush them, and the kernel removes them together when this process ends, however it ends. */
#pragma once

#include "bridge/intake.h"
#include "bridge/seat.h"

struct ruleset;

/* Creates the tables, empty. This fails if another Postern runs in this network namespace. */
struct ruleset *ruleset_open(struct error *error);

/* Adds the rules, once the bridge exists. No port passes anything yet. */
MUST_CHECK bool ruleset_load(struct ruleset *ruleset, const struct config *config,
                             const struct intake *intake, struct error *error);

/* Marks what comes through the seat's port from its MAC and address, and lets replies go there. */
MUST_CHECK bool ruleset_set_caps(struct ruleset *ruleset, const struct caps *caps,
                                 struct error *error);

MUST_CHECK bool ruleset_add_seat(struct ruleset *ruleset, const struct seat *seat,
                                 struct error *error);
MUST_CHECK bool ruleset_remove_seat(struct ruleset *ruleset, const struct seat *seat,
                                    struct error *error);

/* Takes away the seat's present doors and makes `doors`, in one step. */
MUST_CHECK bool ruleset_replace_doors(struct ruleset *ruleset, const struct seat *seat,
                                      struct doors doors, struct error *error);

void ruleset_close(struct ruleset *ruleset);
