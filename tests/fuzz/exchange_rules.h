/* The configuration that the exchange is fuzzed under, and what may be seen on the wire under it.
 */
#pragma once

#include "rig/transcript.h"
#include "rig/worker.h"

/* The second allows less, and has the first's secrets. */
extern const char wide_config[], narrow_config[];

bool host_has_credential(struct slice host);

/* Once the worker has stopped. Appends what the peer was told, in a form that does not depend on
 * framing. */
void check_origin(const struct peer *origin, struct buffer *gist);
void check_guest(const struct peer *guest, bool speaks_h2, struct buffer *gist);
