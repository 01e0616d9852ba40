/* The front, standing in for the command towards the caller's shell and terminal.
 *
 * The caller's process group has no id inside the PID namespace, so a shell there could not give
 * the terminal back to it. The command therefore has a group of its own, and the front makes the
 * two act as one: it lends the terminal, passes signals both ways, and stops when the command does.
 */
#pragma once

#include "run/link.h"

struct job {
    const struct offspring *init;
    int signals;  /* to poll, for job_on_signals() */
    int terminal; /* or -1 */
    bool wants_terminal, has_lent, has_hung_up;
    pid_t borrower; /* the group inside that is to have it */
    pid_t waker;    /* the child whose SIGCONT may be pending, or 0 */
};

/* From now on every signal is the command's. */
MUST_CHECK bool job_begin(struct job *job, const struct offspring *init, struct error *error);

void job_on_signals(struct job *job);
void job_on_terminal_signal(int number);

/* Returns once the job has been continued. */
void job_on_stop(struct job *job, int number);

/* After init has been reaped. */
void job_end(struct job *job);
