/* A sandbox drops to the policy that a `narrow_to` rule names. The worker that asks is holding a
 * reply, and lets it go on MESSAGE_NARROWED. */
#include "supervisor/state.h"

static struct sandbox *sandbox_of(struct job *job)
{
    return CONTAINER_OF(job, struct sandbox, narrowing.job);
}

static bool can_narrow_to(const struct policy *policy, const char *target)
{
    for (size_t i = 0; i < policy->rule_count; i++)
        if (*target && slice_equal(policy->rules[i].narrow_to, slice_of(target)))
            return true;
    return false;
}

static bool narrow(struct supervisor *supervisor, struct sandbox *sandbox, const char *target,
                   struct error *error)
{
    const struct config *config = supervisor->config;
    const struct policy *policy = sandbox->standing->policy;
    struct objection objection = {0};
    struct standing *narrowed =
        can_narrow_to(policy, target)
            ? standing_narrowed(config, sandbox->standing, target, &objection)
            : NULL;
    json_decref(objection.diff);

    bool ok = ((narrowed && !slice_equal(narrowed->policy->key, policy->key)) ||
               FAIL(error, "its policy does not narrow to that one")) &&
              saved_write(config->state_dir, narrowed, sandbox->expires_ms, error);
    if (!ok) {
        standing_free(narrowed);
        return false;
    }
    registry_install(&supervisor->registry, sandbox, narrowed);
    sandbox->is_narrowing = true;
    return true;
}

static void run(struct supervisor *supervisor, struct job *job)
{
    /* If the policy has changed since, the worker judges the reply by the new one. */
    struct sandbox *sandbox = sandbox_of(job);
    const struct policy *policy = sandbox->standing->policy;
    sandbox->narrowing.has_failed = false;
    if (!slice_equal(policy->key, buffer_view(&sandbox->narrowing.policy_key)))
        return;

    /* Were the guest to have the reply before etcd has the narrowing, a move could lift it. */
    const char *target = buffer_string(&sandbox->narrowing.target);
    if (sandbox->assignment) {
        sandbox->narrowing.has_failed =
            !can_narrow_to(policy, target) ||
            slice_equal(slice_of(sandbox->standing->narrowed_to), slice_of(target));
        if (!sandbox->narrowing.has_failed)
            assignment_narrow(sandbox->assignment, target);
        return;
    }

    struct error outcome;
    struct record record = {.action = S("narrow"), .caller = S("policy")};
    error_set(&outcome, "A reply matched a narrow_to rule of the policy %s.", policy->name.data);
    if (!narrow(supervisor, sandbox, target, &outcome)) {
        sandbox->narrowing.has_failed = true;
        report("sandbox %s cannot narrow: %s", sandbox->standing->spec.id, outcome.text);
        return;
    }
    record.detail = slice_of(outcome.text);
    supervisor_audit(supervisor, sandbox, &record);
}

static void done(struct supervisor *supervisor, struct job *job)
{
    const struct sandbox *sandbox = sandbox_of(job);
    if (assignment_is_narrowing(sandbox->assignment))
        return;
    struct buffer body = {0};
    buffer_add_number(&body, sandbox->mark, 4);
    buffer_add_number(&body, !sandbox->narrowing.has_failed, 1);
    child_broadcast(supervisor, MESSAGE_NARROWED, &body);
}

static void run_nothing(struct supervisor *supervisor, struct job *job)
{
    (void)supervisor, (void)job;
}

void narrowing_answer(struct supervisor *supervisor, struct sandbox *sandbox, bool has_failed)
{
    sandbox->narrowing.has_failed = has_failed;
    sandbox->narrowing.job.run = run_nothing;
    jobs_add(supervisor, &sandbox->narrowing.job);
}

void narrowing_request(struct supervisor *supervisor, struct sandbox *sandbox,
                       struct slice policy_key, struct slice target)
{
    /* The answer to the request before this one goes to every worker, and any that is still owed
     * a narrowing then asks again. */
    struct job *job = &sandbox->narrowing.job;
    if (node_is_listed(&job->node) || supervisor->jobs.running == job ||
        assignment_is_narrowing(sandbox->assignment))
        return;

    buffer_clear(&sandbox->narrowing.policy_key);
    buffer_add(&sandbox->narrowing.policy_key, policy_key);
    buffer_clear(&sandbox->narrowing.target);
    buffer_add(&sandbox->narrowing.target, target);
    *job = (struct job){.run = run, .done = done};
    jobs_add(supervisor, job);
}
