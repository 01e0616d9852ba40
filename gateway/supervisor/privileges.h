/* What the supervisor needs of root, and what it gives up. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

MUST_CHECK bool privileges_check(struct error *error);

/* `name` is NULL for "postern-relay", or failing that "nobody". A user namespace may have no second
 * user to offer; then, if none was asked for by name, the relay keeps ours and a notice says so. */
MUST_CHECK bool privileges_choose_relay_user(const char *name, uid_t *uid, gid_t *gid,
                                             struct error *error);

/* Once the sockets are bound: keeps only what ports, files and a new relay will need, and makes the
 * process unreadable by others of its user. */
MUST_CHECK bool privileges_reduce(struct error *error);

/* Keeps this process's memory from core dumps, debuggers and swap. It comes before any key is read.
 */
MUST_CHECK bool privileges_guard_memory(struct error *error);
