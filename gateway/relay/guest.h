/* A guest's TCP connection, from accepting it to handing it to the protocol that it speaks. */
#pragma once

#include "relay/worker.h"

/* The `accept_callback` of a worker's listener. */
void guest_accept(void *context, int fd, const union socket_address *peer);

/* The supervisor's answer to MESSAGE_WANT_LEAF; NULL if it had none. The guest may have left. */
void guest_take_leaf(struct worker *worker, uint64_t ticket, const struct leaf *leaf,
                     bool was_too_fast);
