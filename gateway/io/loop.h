/* One thread's event loop: deferred tasks, deadlines and watched descriptors, over libuv.
 *
 * A callback never frees its caller and never does its caller's I/O. It queues a task, and tasks
 * run once the stack has unwound, before the loop waits again. */
#pragma once

#include <uv.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/list.h"

struct task {
    struct node node;
    void (*run)(struct task *task);
};

struct deadline {
    struct node node;
    uint64_t due;
    void (*expire)(struct deadline *deadline);
};

enum {
    DEADLINE_QUEUES_MAX = 24
};

struct loop {
    uv_loop_t uv;
    uv_prepare_t before_wait;
    uv_idle_t busy; /* keeps the loop from sleeping while tasks are left */
    struct list tasks, postponed;

    uint64_t turn;
    uintptr_t last_share; /* that worked; see share.h */
    uint64_t shared_until;

    /* The input of one millisecond, and what follows from it. See loop_note_input(). */
    struct {
        uint64_t when, senders, bytes;
        uint64_t crowded_until, next_poll_ns;
    } input;

    /* Deadlines of one duration fall due in the order they were set, so each duration gets a plain
     * queue and pushing a deadline back costs a few stores. */
    uv_timer_t timer;
    uint64_t timer_due;
    size_t queue_count;
    struct {
        uint64_t duration;
        struct list deadlines;
    } queues[DEADLINE_QUEUES_MAX];

    /* Every connection reads and decrypts into these, so an idle one holds no buffer. */
    struct buffer wire, plain;
};

MUST_CHECK bool loop_init(struct loop *loop, struct error *error);

/* Runs until no task is queued and nothing is watched, then closes the loop. Deadlines alone do not
 * keep it running. */
void loop_run(struct loop *loop);

/* For a command that has nothing else to do: runs until loop_interrupt(), which must come. */
void loop_run_until_interrupted(struct loop *loop);

static inline void loop_interrupt(struct loop *loop)
{
    uv_stop(&loop->uv);
}

/* Milliseconds on a monotonic clock, as of this turn. */
static inline uint64_t loop_now(const struct loop *loop)
{
    return uv_now(&loop->uv);
}

/* Unlike that clock, this one goes on while the machine is suspended. */
uint64_t uptime_ms(void);

/* After work that may have taken long, so that the next deadline counts from now. */
static inline void loop_update_now(struct loop *loop)
{
    uv_update_time(&loop->uv);
}

/* A loop that is fed by many senders, or in bulk, spends much of its time on being woken for each
 * packet. It then lets input gather for a moment between polls, as a network card does. A lone
 * exchange of small messages never waits. `*last_heard` is the sender's own, and starts as 0. */
void loop_note_input(struct loop *loop, uint32_t *last_heard, size_t len);

/* Queues `task`, unless it is queued already. */
static inline void task_defer(struct loop *loop, struct task *task, void (*run)(struct task *task))
{
    task->run = run;
    if (!node_is_listed(&task->node))
        list_append(&loop->tasks, &task->node);
}

/* The same, for work that has had its turn. It runs after all that is queued, and once a turn. */
static inline void task_postpone(struct loop *loop, struct task *task,
                                 void (*run)(struct task *task))
{
    task->run = run;
    if (!node_is_listed(&task->node))
        list_append(&loop->postponed, &task->node);
}

static inline void task_cancel(struct task *task)
{
    node_remove(&task->node);
}

/* Sets or moves a deadline. `duration_ms` is one of a few constants, never a computed value. */
void deadline_set(struct loop *loop, struct deadline *deadline, uint64_t duration_ms,
                  void (*expire)(struct deadline *deadline));

static inline bool deadline_is_set(const struct deadline *deadline)
{
    return node_is_listed(&deadline->node);
}

static inline void deadline_clear(struct deadline *deadline)
{
    node_remove(&deadline->node);
}

struct watch;

/* `events` holds UV_READABLE and UV_WRITABLE. An error on the descriptor shows as all that was
 * asked for, so that the next read or write reports it. */
typedef void watch_callback(void *context, int events);

/* Takes over `fd` and makes it non-blocking. On failure, returns NULL and closes it. */
struct watch *watch_open(struct loop *loop, int fd, int events, watch_callback *callback,
                         void *context);
void watch_set(struct watch *watch, int events);

/* Closes the descriptor. No callback follows. Accepts NULL. */
void watch_close(struct watch *watch);
