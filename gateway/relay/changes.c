/* What the supervisor changes in a worker. All parts of a change are applied before any connection
 * is looked at, so that no request meets a new secret under an old policy. */
#include "relay/worker.h"

struct change {
    struct worker *worker;
    bool must_review_all;
    struct buffer marks; /* of the sandboxes to review */
    struct list woken;   /* those who waited for a secret that has changed */
};

static struct worker *worker_of(void *owner)
{
    return ((struct change *)owner)->worker;
}

static bool on_upstream(void *owner, struct cursor *body)
{
    struct change *change = owner;
    struct worker *worker = change->worker;
    struct dialler *dialler = &worker->dialler;
    arena_wipe(&worker->upstream);
    dialler->guard.allowed = networks_read(body, &worker->upstream);
    dialler->proxy_login = arena_copy(&worker->upstream, cursor_blob(body, 4));
    change->must_review_all = true;
    return true;
}

static bool on_caps(void *owner, struct cursor *body)
{
    struct caps *caps = &worker_of(owner)->caps;
    cursor_copy(body, caps, sizeof *caps);
    return caps->handshakes_per_second && caps->dns_per_second && caps->audit_per_second;
}

static bool on_secret(void *owner, struct cursor *body)
{
    struct change *change = owner;
    change->must_review_all |= secrets_take_change(change->worker, body, &change->woken);
    return true;
}

static bool on_policy(void *owner, struct cursor *body)
{
    struct worker *worker = worker_of(owner);
    struct error error;
    struct slice name = cursor_blob(body, 1);
    struct policy *policy = policy_parse(name, cursor_blob(body, 4), &error);
    if (!policy) {
        report("relay: a policy does not compile: %s", error.text);
        return false;
    }
    policy_free(map_get(&worker->policies, policy->key));
    map_put(&worker->policies, policy->key, policy);
    return true;
}

static bool on_policy_gone(void *owner, struct cursor *body)
{
    policy_free(map_remove(&worker_of(owner)->policies, cursor_blob(body, 1)));
    return true;
}

static bool on_sandbox(void *owner, struct cursor *body)
{
    struct change *change = owner;
    struct sandbox_terms terms;
    uint32_t mark = (uint32_t)cursor_number(body, 4);
    cursor_copy(body, &terms.address, sizeof terms.address);
    terms.policy = map_get(&change->worker->policies, cursor_blob(body, 1));
    terms.is_narrowing = cursor_number(body, 1);
    terms.narrowed_from = cursor_blob(body, 1);
    terms.context = cursor_blob(body, 2);
    terms.ca_pem = cursor_blob(body, 2);
    terms.book = cursor_blob(body, 4);
    terms.inbound = cursor_blob(body, 2);
    if (!cursor_finished(body))
        return false;

    /* Another's connection to what is now a guest's address would be routed to that guest. */
    change->must_review_all |= !map_get(&change->worker->sandboxes_by_mark, MAP_KEY(mark));
    buffer_add_number(&change->marks, mark, 4);
    return terms.policy && sandbox_put(change->worker, mark, &terms);
}

static bool on_sandbox_gone(void *owner, struct cursor *body)
{
    uint32_t mark = (uint32_t)cursor_number(body, 4);
    struct sandbox *sandbox = map_get(&worker_of(owner)->sandboxes_by_mark, MAP_KEY(mark));
    if (sandbox)
        sandbox_revoke(sandbox);
    return sandbox != NULL;
}

static void review(const struct change *change)
{
    struct worker *worker = change->worker;
    struct cursor marks = cursor_over(buffer_view(&change->marks));
    if (change->must_review_all) {
        map_each(entry, &worker->sandboxes_by_mark)
            sandbox_review(entry->value);
    }
    while (!change->must_review_all && marks.rest.len) {
        uint32_t mark = (uint32_t)cursor_number(&marks, 4);
        struct sandbox *sandbox = map_get(&worker->sandboxes_by_mark, MAP_KEY(mark));
        if (sandbox)
            sandbox_review(sandbox);
    }
}

/* As a task, it runs after those that send the resets. */
static void confirm(struct task *task)
{
    struct worker *worker = CONTAINER_OF(task, struct worker, confirm);
    struct buffer body = {0};
    worker_flush_records(worker);
    buffer_add_number(&body, worker->applied, 8);
    channel_send(&worker->channel, MESSAGE_APPLIED, &body);
}

bool worker_apply_change(void *owner, struct cursor *body)
{
    static const struct channel_role parts = {
        .handlers =
            {
                [MESSAGE_UPSTREAM] = on_upstream,
                [MESSAGE_CAPS] = on_caps,
                [MESSAGE_SECRET] = on_secret,
                [MESSAGE_POLICY] = on_policy,
                [MESSAGE_POLICY_GONE] = on_policy_gone,
                [MESSAGE_SANDBOX] = on_sandbox,
                [MESSAGE_SANDBOX_GONE] = on_sandbox_gone,
            },
        .body_max = SIZE_MAX,
    };

    struct worker *worker = owner;
    struct change change = {.worker = worker};
    list_init(&change.woken);
    uint64_t serial = cursor_number(body, 8);
    bool ok = worker->guest_tls && channel_unpack(cursor_blob(body, 4), &parts, &change);
    if (ok) {
        review(&change);
        worker->applied = serial;
        task_defer(&worker->loop, &worker->confirm, confirm);
    }
    secrets_wake(&change.woken);
    buffer_free(&change.marks);
    return ok;
}

static void release_sandbox(void *value)
{
    sandbox_remove(value);
}

static void release_policy(void *value)
{
    policy_free(value);
}

void worker_forget_all(struct worker *worker)
{
    struct map sandboxes = worker->sandboxes_by_mark;
    worker->sandboxes_by_mark = (struct map){0};
    map_free(&sandboxes, release_sandbox);
    map_free(&worker->sandboxes_by_address, NULL);
    map_free(&worker->policies, release_policy);
    secrets_free(worker);
}
