/* A sandbox's `limits`, counted over all workers. */
#pragma once

#include "relay/sandbox.h"

/* Each takes from its budget if that is there, and otherwise takes nothing. */

/* A connection keeps its place until it closes, and one that has none can ask again. */
struct fault budget_take_connection(struct sandbox *sandbox, struct conn *conn);
struct fault budget_take_request(struct sandbox *sandbox);

/* Takes `len`, provided that `announced` more would fit too. */
struct fault budget_take_upload(struct sandbox *sandbox, uint64_t len, uint64_t announced);
