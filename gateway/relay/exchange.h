/* One request's way through the gateway: validate, judge, strip, inject, forward, audit.
 * It sits between two streams and knows neither's protocol. */
#pragma once

#include "base/list.h"
#include "http/stream.h"
#include "relay/admit.h"

/* Returns the stream for the guest's codec to join. `arrival` must last until its head. The
 * exchange leaves exactly one final audit record, and frees itself. */
struct stream *exchange_open(const struct arrival *arrival);

/* What follows is for the sandbox, which lists its open exchanges. */
struct exchange;
struct exchange *exchange_at(struct node *node);

/* Ends it if the sandbox's policy, the address guard or a revocation no longer lets it be. */
void exchange_review(struct exchange *ex);

/* Ends it because its sandbox is leaving. */
void exchange_revoke(struct exchange *ex);

/* For a reply that was held while the sandbox narrowed: that is done, or it has failed. */
void exchange_release_reply(struct exchange *ex);
void exchange_withhold_reply(struct exchange *ex);
