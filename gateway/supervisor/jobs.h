/* Changes to a running gateway. They take turns, and each is in force everywhere before the next
 * begins:
 *
 *   1. the job checks what it was asked, saves it, and edits the registry;
 *   2. every worker applies the edits as one, and cuts what they no longer allow;
 *   3. the wire follows, now that the resets have gone out over it;
 *   4. the job is told, and answers whoever asked. */
#pragma once

#include "io/loop.h"

struct supervisor;

/* It is embedded by whoever asks. */
struct job {
    struct node node;
    void (*run)(struct supervisor *supervisor, struct job *job);
    void (*done)(struct supervisor *supervisor, struct job *job); /* may be NULL */
    bool reads_file; /* so it waits for the hook, and lets others pass meanwhile */
};

struct jobs {
    struct list waiting;
    struct job *running;
    uint64_t serial; /* of the last change that workers were sent */
    struct task step;
    struct deadline patience;
};

/* Does nothing to a job that is waiting already. One that is running will run again. */
void jobs_add(struct supervisor *supervisor, struct job *job);

/* Does nothing to a job that is not waiting. */
static inline void job_cancel(struct job *job)
{
    node_remove(&job->node);
}

/* To be called when child_has_applied() may have come true. */
void jobs_on_progress(struct supervisor *supervisor);

/* Once the relay is gone: ends the running job, and forgets the others. */
void jobs_stop(struct supervisor *supervisor);
