#include "supervisor/state.h"

static void on_patience_gone(struct deadline *deadline)
{
    report("the relay has not applied a change; killing it");
    child_kill(CONTAINER_OF(deadline, struct supervisor, jobs.patience));
}

static void begin(struct supervisor *supervisor, struct job *job)
{
    struct jobs *jobs = &supervisor->jobs;
    jobs->running = job;
    job->run(supervisor, job);
    if (job->reads_file)
        hook_forget(&supervisor->hook);
    loop_update_now(&supervisor->loop);
    jobs->serial += briefing_send_change(supervisor, jobs->serial + 1);
    deadline_set(&supervisor->loop, &jobs->patience, PATIENCE_MS, on_patience_gone);
}

static void conclude(struct supervisor *supervisor)
{
    struct job *job = supervisor->jobs.running;
    supervisor->jobs.running = NULL;
    deadline_clear(&supervisor->jobs.patience);
    registry_settle(supervisor);
    loop_update_now(&supervisor->loop);
    config_free(supervisor->replaced);
    supervisor->replaced = NULL;
    if (job->done)
        job->done(supervisor, job);
}

static struct job *take_next(struct supervisor *supervisor)
{
    list_each(node, &supervisor->jobs.waiting) {
        struct job *job = CONTAINER_OF(node, struct job, node);
        if (!job->reads_file || hook_prepare(supervisor)) {
            node_remove(node);
            return job;
        }
    }
    hook_forget(&supervisor->hook); /* whoever wanted it has gone */
    return NULL;
}

static void step(struct task *task)
{
    struct supervisor *supervisor = CONTAINER_OF(task, struct supervisor, jobs.step);
    struct jobs *jobs = &supervisor->jobs;
    struct job *next = jobs->running ? NULL : take_next(supervisor);
    if (next)
        begin(supervisor, next);
    if (jobs->running && child_has_applied(supervisor, jobs->serial)) {
        conclude(supervisor);
        jobs_on_progress(supervisor);
    }
}

void jobs_on_progress(struct supervisor *supervisor)
{
    task_defer(&supervisor->loop, &supervisor->jobs.step, step);
}

void jobs_add(struct supervisor *supervisor, struct job *job)
{
    if (!node_is_listed(&job->node))
        list_append(&supervisor->jobs.waiting, &job->node);
    jobs_on_progress(supervisor);
}

void jobs_stop(struct supervisor *supervisor)
{
    if (supervisor->jobs.running)
        conclude(supervisor);
    while (list_shift(&supervisor->jobs.waiting))
        continue;
    task_cancel(&supervisor->jobs.step);
    hook_kill(&supervisor->hook);
}
