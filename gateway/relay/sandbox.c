#include "relay/sandbox.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "relay/caps.h"
#include "relay/exchange.h"
#include "relay/visit.h"

static struct sandbox *add(struct worker *worker, uint32_t mark, const struct address *address)
{
    struct sandbox *sandbox = NEW(struct sandbox);
    *sandbox = (struct sandbox){.worker = worker,
                                .mark = mark,
                                .address = *address,
                                .usage = &worker->usage[usage_slot(mark)]};
    sandbox->share = caps_open_share(sandbox);
    conn_group_init(&sandbox->guests);
    list_init(&sandbox->exchanges);
    list_init(&sandbox->visits);
    leaf_cache_init(&sandbox->leaves);
    pool_init(&sandbox->pool, &worker->dialler);
    map_put(&worker->sandboxes_by_mark, MAP_KEY(sandbox->mark), sandbox);
    map_put(&worker->sandboxes_by_address, MAP_KEY(sandbox->address), sandbox);
    return sandbox;
}

bool sandbox_put(struct worker *worker, uint32_t mark, const struct sandbox_terms *terms)
{
    struct sandbox *sandbox = map_get(&worker->sandboxes_by_mark, MAP_KEY(mark));
    if (!sandbox)
        sandbox = add(worker, mark, &terms->address);

    /* A reply that a narrowing spared rests on the policy before it, and ends if that changes. */
    sandbox->policy_serial += sandbox->policy != terms->policy ||
                              !slice_equal(sandbox->narrowed_from, terms->narrowed_from);
    const struct policy *policy = policy_hold(terms->policy);
    policy_free(sandbox->policy);
    sandbox->policy = policy;
    sandbox->is_narrowing = terms->is_narrowing;
    if (!slice_equal(sandbox->ca_pem, terms->ca_pem))
        leaf_cache_clear(&sandbox->leaves);

    arena_free(&sandbox->arena);
    sandbox->narrowed_from = arena_copy(&sandbox->arena, terms->narrowed_from);
    sandbox->context = arena_copy(&sandbox->arena, terms->context);
    sandbox->ca_pem = arena_copy(&sandbox->arena, terms->ca_pem);
    sandbox->inbound.count = terms->inbound.len / sizeof(struct opening);
    sandbox->inbound.items = ARENA_NEW(&sandbox->arena, struct opening, sandbox->inbound.count);
    memcpy(sandbox->inbound.items, terms->inbound.data,
           sandbox->inbound.count * sizeof(struct opening));
    book_free(&sandbox->book);
    sandbox->book = (struct book){.pool = worker->settings.pool};
    return book_read(&sandbox->book, terms->book);
}

/* Ending one exchange can end others, so each is looked for afresh. */
static void each_exchange(struct sandbox *sandbox, void (*visit)(struct exchange *ex))
{
    struct list waiting;
    list_init(&waiting);
    list_move(&waiting, &sandbox->exchanges);
    for (struct node *node; (node = list_shift(&waiting));) {
        list_append(&sandbox->exchanges, node);
        visit(exchange_at(node));
    }
}

void sandbox_review(struct sandbox *sandbox)
{
    each_exchange(sandbox, exchange_review);
    visits_review(sandbox);
    pool_review(&sandbox->pool, sandbox->policy);
}

/* A connection that has been cut leaves its group within a round or two. */
static void reap(struct task *task)
{
    struct sandbox *sandbox = CONTAINER_OF(task, struct sandbox, reap);
    if (sandbox->guests.count) {
        task_defer(&sandbox->worker->loop, task, reap);
        return;
    }
    policy_free(sandbox->policy);
    leaf_cache_clear(&sandbox->leaves);
    book_free(&sandbox->book);
    arena_free(&sandbox->arena);
    free(sandbox);
}

void sandbox_remove(struct sandbox *sandbox)
{
    struct worker *worker = sandbox->worker;
    conn_group_cut(&sandbox->guests);
    each_exchange(sandbox, exchange_revoke); /* those that had outlived their connection */
    pool_clear(&sandbox->pool);
    share_close(sandbox->share);
    sandbox->share = NULL;
    map_remove(&worker->sandboxes_by_address, MAP_KEY(sandbox->address));
    map_remove(&worker->sandboxes_by_mark, MAP_KEY(sandbox->mark));
    task_defer(&worker->loop, &sandbox->reap, reap);
}

void sandbox_revoke(struct sandbox *sandbox)
{
    sandbox->inbound.count = 0;
    visits_review(sandbox);
    each_exchange(sandbox, exchange_revoke);
    sandbox_remove(sandbox);
}

void sandbox_ask_to_narrow(struct sandbox *sandbox, struct slice target)
{
    if (sandbox->has_asked_to_narrow)
        return;
    sandbox->has_asked_to_narrow = true;
    struct buffer body = {0};
    buffer_add_number(&body, sandbox->mark, 4);
    buffer_add_blob(&body, sandbox->policy->key, 1);
    buffer_add_blob(&body, target, 1);
    channel_send(&sandbox->worker->channel, MESSAGE_WANT_NARROWING, &body);
}

void sandbox_on_narrowed(struct sandbox *sandbox, bool has_failed)
{
    sandbox->has_asked_to_narrow = sandbox->is_narrowing = false;
    each_exchange(sandbox, has_failed ? exchange_withhold_reply : exchange_release_reply);
}
