/* postern run: one local command behind a gateway of its own.
 *
 *   front                  what the caller started, and stands for the command      run.c, job.c
 *    ├─ supervisor         its bridge is in a network namespace of its own          gateway.c
 *    │   └─ relay          has the bridge's listeners, and dials from the host
 *    └─ init               process 1 of new PID, mount, IPC and network namespaces  init.c, view.c
 *        └─ the command    in one more user namespace, with no capability           restrict.c
 *
 * Each dies with its parent, and all their files are in memory, so even a kill leaves nothing. */
#pragma once

#include "rules/config.h"

/* The command line. Each list holds its flag's values as they were typed. */
struct run_request {
    const struct config *file; /* or NULL */
    struct words usual_files;  /* where other configurations may be, whose secrets are hidden too */
    const char *policy;        /* or NULL */
    struct words uses, allows, secrets, published, hidden;
    const char *audit_file; /* or NULL */
    bool is_quiet;
    char **command;
};

/* Fails only if the command was not started. `status` is as waitpid() gives it. Afterwards the
 * process is good for little but run_exit(). */
MUST_CHECK bool run_command(const struct run_request *request, int *status, struct error *error);

/* Ends this process as the command ended. */
_Noreturn void run_exit(int status);
