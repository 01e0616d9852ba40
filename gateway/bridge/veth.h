/* Wiring network namespaces together, for the commands that bring their own guest. Each acts on the
 * namespace that the calling thread is in. */
#pragma once

#include "base/error.h"

/* Adds the interface `name`, which is down, and whose other end is eth0 in `far_namespace`. */
MUST_CHECK bool veth_add(const char *name, int far_namespace, const char *far_mac,
                         struct error *error);

/* Raises the interface, with `address` in a /24 and no IPv6, and raises lo. `router` may be NULL.
 */
MUST_CHECK bool veth_configure(const char *name, const char *address, const char *router,
                               struct error *error);

/* Call this once the other end is up, so that the interface's first frame is not lost. */
void veth_settle(const char *name);
