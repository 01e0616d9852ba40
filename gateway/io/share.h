/* One sandbox's share of one loop: what it holds there, and its turns at the loop's time.
 *
 * A share only counts; its owner decides how much is too much. Every function accepts NULL for the
 * share, which stands for work that is nobody's, and is neither counted nor made to wait. */
#pragma once

#include <stdatomic.h>

#include "io/loop.h"

enum resource {
    RESOURCE_MEMORY, /* in bytes */
    RESOURCE_DESCRIPTORS,
    RESOURCE_CONNECTIONS, /* with the guest */
    RESOURCE_REQUESTS,
    RESOURCE_COUNT
};

/* A sum over every loop. Each loop's part of the memory may be out by SHARE_MEMORY_SLACK. */
struct holdings {
    _Atomic uint64_t of[RESOURCE_COUNT];
};

#define SHARE_MEMORY_SLACK (32 * KIB)

struct share;

struct share_terms {
    struct holdings *own;
    struct holdings *all; /* every sandbox's memory and descriptors */

    /* Whether a connection that has input must be cut instead. */
    bool (*must_shed)(void *owner);
    void *owner;
};

struct share *share_open(struct loop *loop, const struct share_terms *terms);

/* Gives back all that it holds, and lets go of the terms. It lasts as long as any charge does. */
void share_close(struct share *share);

bool share_must_shed(struct share *share);

/* What one object holds. The zero value is nobody's. */
struct charge {
    struct share *share;
    uint32_t of[RESOURCE_COUNT];
};

void charge_open(struct charge *charge, struct share *share);
void charge_set(struct charge *charge, enum resource resource, size_t amount);
void charge_close(struct charge *charge);

/* Whether it may work now. If not, the work waits with share_await_turn(). */
bool share_has_turn(struct share *share);

/* Queues `task` behind the share's others, unless it is queued already. */
void share_await_turn(struct share *share, struct task *task, void (*run)(struct task *task));

/* The time between these two counts against its turn. */
uint64_t share_begin_work(struct share *share);
void share_end_work(struct share *share, uint64_t began);
