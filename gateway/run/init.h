/* Process 1 of the command's namespaces. It builds the view, starts the command when told, passes
 * signals in and news out, and reaps orphans. When it ends, the kernel kills all that is left. */
#pragma once

#include <signal.h>

#include "run/covers.h"
#include "run/link.h"

struct launch {
    char **command, **environment;
    const struct covers *covers;
    struct slice ca_pem;
    int network;
    struct sigaction on_child; /* as the caller left SIGCHLD */
};

/* It leads a new process group, which the command is in. */
MUST_CHECK bool init_start(struct offspring *init, const struct launch *launch,
                           struct error *error);

/* Blocks every signal but a fault's, and returns a signalfd for them, or -1. */
int init_take_signals(sigset_t *earlier);

/* Closes what the caller passed, but for standard error, so that a pipe ends when the command is
 * done with it. */
void init_release_descriptors(void);
