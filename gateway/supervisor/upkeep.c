/* What the supervisor does each second: follows the clock, reaps sandboxes whose ttl is up, and
 * saves the counts that budgets rest on. Like any job, it also brings workers the secrets that have
 * changed. */
#include <stdlib.h>

#include "ca/store.h"
#include "supervisor/notify.h"
#include "supervisor/state.h"

enum {
    TICK_MS = 1000,
    TICKS_BETWEEN_SAVES = 60, /* of a count that no budget limits */
    WRITES_PER_JOB = 16,      /* each waits for the disk */
    CLOCK_STEP_MIN_MS = 2000
};

uint64_t upkeep_now(const struct supervisor *supervisor)
{
    return (uint64_t)supervisor->boot_time_ms + uptime_ms();
}

/* A ttl is a duration, so a wrong clock must neither delete a sandbox nor keep one for ever. */
static void follow_clock(struct supervisor *supervisor)
{
    int64_t step_ms = (int64_t)record_time_now() - (int64_t)upkeep_now(supervisor);
    if (llabs(step_ms) < CLOCK_STEP_MIN_MS)
        return;
    supervisor->boot_time_ms += step_ms;
    map_each(entry, &supervisor->registry.by_id) {
        struct sandbox *sandbox = entry->value;
        if (!sandbox->expires_ms)
            continue;
        int64_t expires_ms = (int64_t)sandbox->expires_ms + step_ms;
        sandbox->expires_ms = expires_ms > 0 ? (uint64_t)expires_ms : 1;
        sandbox->must_save_expiry = true;
    }

    struct error step;
    error_set(&step, "the clock was set %s by %lld s", step_ms > 0 ? "forward" : "back",
              (llabs(step_ms) + 500) / 1000);
    report("%s", step.text);
    audit_log_admin(&supervisor->audit, "clock_step", step.text);
}

static void save_expiry(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error error;
    sandbox->must_save_expiry = false;
    if (!saved_write(supervisor->config->state_dir, sandbox->standing, sandbox->expires_ms, &error))
        report("%s", error.text);
}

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

/* A start under a slow clock finds expiries far off, and they would then follow its correction. */
static void hold_to_ttl(struct sandbox *sandbox, uint64_t now)
{
    uint64_t ttl_ms = sandbox->standing->ttl_ms;
    if (ttl_ms && sandbox->expires_ms > now + ttl_ms + CLOCK_STEP_MIN_MS) {
        sandbox->expires_ms = now + ttl_ms;
        sandbox->must_save_expiry = true;
    }
}

static bool has_expired(const struct sandbox *sandbox, uint64_t now)
{
    return sandbox->expires_ms && sandbox->expires_ms <= now;
}

static void run(struct supervisor *supervisor, struct job *job)
{
    follow_clock(supervisor);
    struct sandbox *due[WRITES_PER_JOB];
    size_t count = 0;
    uint64_t now = upkeep_now(supervisor);
    map_each(entry, &supervisor->registry.by_id) {
        struct sandbox *sandbox = entry->value;
        hold_to_ttl(sandbox, now);
        if ((has_expired(sandbox, now) || sandbox->must_save_expiry) && count < WRITES_PER_JOB)
            due[count++] = sandbox;
    }
    for (size_t i = 0; i < count; i++)
        (has_expired(due[i], now) ? reap : save_expiry)(supervisor, due[i]);
    if (count == WRITES_PER_JOB)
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
    supervisor->boot_time_ms = (int64_t)(record_time_now() - uptime_ms());
    on_tick(&supervisor->tick);
}

void upkeep_stop(struct supervisor *supervisor)
{
    deadline_clear(&supervisor->tick);
    save_counts(supervisor, true);
}
