/* The privileged process. It holds the configuration and the CA keys, configures the kernel, writes
 * the audit log and keeps a relay running. It reads no byte that a guest or an origin sent. */
#pragma once

#include "rules/config.h"
#include "supervisor/embedding.h"

/* Serves until SIGTERM or SIGINT. Whatever way it ends, the guests are left cut off.
 * `before_reload` is a program to run before the file is read again, or NULL. So may `embedding`
 * be. */
MUST_CHECK bool supervisor_run(const struct config *config, const char *before_reload,
                               const struct embedding *embedding, struct error *error);
