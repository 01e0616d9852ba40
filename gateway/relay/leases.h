/* Guests' DHCP. A request comes as the kernel's copy of a frame that it has dropped. */
#pragma once

#include "relay/worker.h"

/* `packet` starts at its IPv4 header. */
void leases_answer(struct sandbox *sandbox, struct slice packet);
