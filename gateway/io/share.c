#include "io/share.h"

#include <stdlib.h>

#include "base/alloc.h"

/* How long a share may work in one turn of the loop. Alone, it gains from working in batches, and
 * need only leave a gap in which another can be noticed. */
enum {
    SLICE_NS = 50000,
    LONE_SLICE_NS = 2000000,
    COMPANY_MS = 1000
};

struct share {
    struct loop *loop;
    struct share_terms terms; /* zeroed once it is closed */
    size_t references;
    uint64_t held[RESOURCE_COUNT], published[RESOURCE_COUNT];

    uint64_t turn, spent_ns; /* in that turn */
    struct list waiting;
    struct task serve;
};

struct share *share_open(struct loop *loop, const struct share_terms *terms)
{
    struct share *share = NEW(struct share);
    *share = (struct share){.loop = loop, .terms = *terms, .references = 1};
    list_init(&share->waiting);
    return share;
}

static void release(struct share *share)
{
    if (--share->references > 0)
        return;
    assert(list_is_empty(&share->waiting));
    task_cancel(&share->serve);
    free(share);
}

/* A fall is added too, and wraps round. */
static void publish(struct share *share, enum resource resource, uint64_t amount)
{
    uint64_t change = amount - share->published[resource];
    share->published[resource] = amount;
    atomic_fetch_add_explicit(&share->terms.own->of[resource], change, memory_order_relaxed);
    if (resource <= RESOURCE_DESCRIPTORS)
        atomic_fetch_add_explicit(&share->terms.all->of[resource], change, memory_order_relaxed);
}

void share_close(struct share *share)
{
    if (!share)
        return;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        publish(share, resource, 0);
    share->terms = (struct share_terms){0};
    release(share);
}

bool share_must_shed(struct share *share)
{
    return share && share->terms.must_shed && share->terms.must_shed(share->terms.owner);
}

void charge_open(struct charge *charge, struct share *share)
{
    assert(!charge->share);
    charge->share = share;
    if (share)
        share->references++;
}

void charge_set(struct charge *charge, enum resource resource, size_t amount)
{
    struct share *share = charge->share;
    if (!share || amount == charge->of[resource])
        return;
    assert(amount <= UINT32_MAX);
    uint64_t held = share->held[resource] += amount - charge->of[resource];
    charge->of[resource] = (uint32_t)amount;

    /* The buffers of a small request come and go without touching what the loops share. */
    uint64_t published = share->published[resource];
    uint64_t gap = held > published ? held - published : published - held;
    if (share->terms.own && (resource != RESOURCE_MEMORY || gap >= SHARE_MEMORY_SLACK || !held))
        publish(share, resource, held);
}

void charge_close(struct charge *charge)
{
    if (!charge->share)
        return;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        charge_set(charge, resource, 0);
    release(charge->share);
    charge->share = NULL;
}

static void catch_up(struct share *share)
{
    if (share->turn != share->loop->turn)
        share->spent_ns = 0;
    share->turn = share->loop->turn;
}

static bool has_time(struct share *share)
{
    catch_up(share);
    bool is_alone = loop_now(share->loop) >= share->loop->shared_until;
    return share->spent_ns < (is_alone ? LONE_SLICE_NS : SLICE_NS);
}

bool share_has_turn(struct share *share)
{
    return !share || (list_is_empty(&share->waiting) && has_time(share));
}

static void serve(struct task *task)
{
    struct share *share = CONTAINER_OF(task, struct share, serve);
    share->references++;
    for (struct node *node; has_time(share) && (node = list_shift(&share->waiting));) {
        struct task *next = CONTAINER_OF(node, struct task, node);
        next->run(next);
    }
    if (!list_is_empty(&share->waiting))
        task_postpone(share->loop, task, serve);
    release(share);
}

void share_await_turn(struct share *share, struct task *task, void (*run)(struct task *task))
{
    task->run = run;
    if (!node_is_listed(&task->node))
        list_append(&share->waiting, &task->node);
    task_postpone(share->loop, &share->serve, serve);
}

uint64_t share_begin_work(struct share *share)
{
    if (!share)
        return 0;
    struct loop *loop = share->loop;
    if (loop->last_share != (uintptr_t)share)
        loop->shared_until = loop_now(loop) + COMPANY_MS;
    loop->last_share = (uintptr_t)share;
    return uv_hrtime();
}

void share_end_work(struct share *share, uint64_t began)
{
    if (!share)
        return;
    catch_up(share);
    share->spent_ns += uv_hrtime() - began;
}
