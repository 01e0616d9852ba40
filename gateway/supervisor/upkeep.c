/* What the supervisor does each second: reaps sandboxes whose ttl is up, and saves the counts that
 * budgets rest on. Like any job, it also brings workers the secrets that have changed. */
#include "ca/store.h"
#include "supervisor/notify.h"
#include "supervisor/state.h"

enum {
    TICK_MS = 1000,
    TICKS_BETWEEN_SAVES = 60, /* of a count that no budget limits */
    REAPS_PER_JOB = 16        /* each waits for the disk */
};

static void save_counts(struct supervisor *supervisor, bool saves_all)
{
    map_each(entry, &supervisor->registry.by_id) {
        struct sandbox *sandbox = entry->value;
        struct error error;
        if ((saves_all || sandbox->standing->policy->limits.bytes_up) &&
            sandbox->notes.bytes_up != registry_usage(&supervisor->registry, sandbox)->bytes_up &&
            !registry_save_notes(supervisor, sandbox, &error) && saves_all)
            report("%s", error.text);
    }
}

static void reap(struct supervisor *supervisor, struct sandbox *sandbox)
{
    /* It must lose its network even if its files stay. A restart would then reap it again. */
    struct error error;
    if (!store_remove(supervisor->config->state_dir, sandbox->standing->spec.id, &error))
        report("%s", error.text);
    supervisor_audit(supervisor, sandbox,
                     &(struct record){.action = S("sandbox_expire"), .caller = S("ttl")});
    registry_remove(&supervisor->registry, sandbox);
}

static void run(struct supervisor *supervisor, struct job *job)
{
    struct sandbox *expired[REAPS_PER_JOB];
    size_t count = 0;
    uint64_t now = record_time_now();
    map_each(entry, &supervisor->registry.by_id) {
        struct sandbox *sandbox = entry->value;
        if (sandbox->expires_ms && sandbox->expires_ms <= now && count < REAPS_PER_JOB)
            expired[count++] = sandbox;
    }
    for (size_t i = 0; i < count; i++)
        reap(supervisor, expired[i]);
    if (count == REAPS_PER_JOB)
        jobs_add(supervisor, job);
}

static void on_tick(struct deadline *deadline)
{
    struct supervisor *supervisor = CONTAINER_OF(deadline, struct supervisor, tick);
    save_counts(supervisor, ++supervisor->ticks % TICKS_BETWEEN_SAVES == 0);
    control_review_streams(supervisor);
    notify_alive();
    jobs_add(supervisor, &supervisor->upkeep);
    deadline_set(&supervisor->loop, deadline, TICK_MS, on_tick);
}

void upkeep_start(struct supervisor *supervisor)
{
    supervisor->upkeep.run = run;
    on_tick(&supervisor->tick);
}

void upkeep_stop(struct supervisor *supervisor)
{
    deadline_clear(&supervisor->tick);
    save_counts(supervisor, true);
}
