/* Making namespaces without root. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Moves this process, which has one thread, into a new user namespace. There it is `uid` and `gid`,
 * and has every capability. It then takes the other new `namespaces`, which are CLONE_NEW* flags.
 * Where the system forbids that, the error gives the remedy. */
MUST_CHECK bool namespace_enter_user(uid_t uid, gid_t gid, int namespaces, struct error *error);

/* A new network namespace as a descriptor, or -1. The caller stays where it is. */
int namespace_new_network(struct error *error);

/* Moves the calling thread alone. */
MUST_CHECK bool namespace_enter_network(int namespace, struct error *error);
