/* Inbound connections: a client opens a port of a guest, and their bytes are relayed unread. */
#pragma once

#include "relay/worker.h"

/* For one worker alone. */
MUST_CHECK bool visits_listen(struct worker *worker);

/* Cuts those that the sandbox's `inbound` no longer lets in. */
void visits_review(struct sandbox *sandbox);
