/* The run's gateway: the supervisor of `postern serve`, with the wire to itself. */
#pragma once

#include "run/link.h"
#include "run/plan.h"

/* It takes over the plan's listeners, and says NOTE_READY once the guest's port is attached. Its
 * standard error goes to `log`. */
MUST_CHECK bool gateway_start(struct offspring *gateway, const struct plan *plan, int guest_network,
                              int log, struct error *error);
