#include "io/loop.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"

/* Enough for a write to drain and let its source read again. Work that goes on queueing more work,
 * as a pipeline of refused requests does, then takes turns with everyone's input. */
enum {
    ROUNDS_PER_TURN = 4
};

/* A crowd is so much input within a millisecond. */
enum {
    CROWD_SENDERS = 5,
    CROWD_BYTES = 128 << 10,
    CROWD_MS = 3,
    POLL_INTERVAL_NS = 200000
};

static void on_busy(uv_idle_t *handle)
{
    (void)handle;
}

/* Runs the tasks that are queued now, and none that they queue. */
static void run_round(struct list *queue)
{
    struct node end_of_round = {0};
    list_append(queue, &end_of_round);
    for (struct node *node; (node = list_shift(queue)) != &end_of_round;) {
        struct task *task = CONTAINER_OF(node, struct task, node);
        task->run(task);
    }
}

static void run_rounds(struct loop *loop)
{
    for (int round = 0; round < ROUNDS_PER_TURN && !list_is_empty(&loop->tasks); round++)
        run_round(&loop->tasks);
}

static bool has_tasks(const struct loop *loop)
{
    return !list_is_empty(&loop->tasks) || !list_is_empty(&loop->postponed);
}

static void run_tasks(struct loop *loop)
{
    run_rounds(loop);
    loop->turn++;
    if (!list_is_empty(&loop->postponed)) {
        run_round(&loop->postponed);
        run_rounds(loop);
    }
    if (has_tasks(loop))
        uv_idle_start(&loop->busy, on_busy);
    else
        uv_idle_stop(&loop->busy);
}

void loop_note_input(struct loop *loop, uint32_t *last_heard, size_t len)
{
    uint64_t now = loop_now(loop);
    if (loop->input.when != now)
        loop->input.senders = loop->input.bytes = 0;
    loop->input.when = now;
    loop->input.senders += *last_heard != (uint32_t)now;
    loop->input.bytes += len;
    *last_heard = (uint32_t)now;
    if (loop->input.senders >= CROWD_SENDERS || loop->input.bytes >= CROWD_BYTES)
        loop->input.crowded_until = now + CROWD_MS;
}

/* A turn that took the whole interval has had its batch, so a full core never rests. */
static void let_input_gather(struct loop *loop)
{
    uint64_t now = uv_hrtime();
    if (now < loop->input.next_poll_ns) {
        nanosleep(&(struct timespec){.tv_nsec = (long)(loop->input.next_poll_ns - now)}, NULL);
        now = uv_hrtime();
    }
    loop->input.next_poll_ns = now + POLL_INTERVAL_NS;
}

static void on_before_wait(uv_prepare_t *handle)
{
    struct loop *loop = CONTAINER_OF(handle, struct loop, before_wait);
    run_tasks(loop);
    if (loop_now(loop) < loop->input.crowded_until && !has_tasks(loop))
        let_input_gather(loop);
}

bool loop_init(struct loop *loop, struct error *error)
{
    *loop = (struct loop){.timer_due = UINT64_MAX};
    list_init(&loop->tasks);
    list_init(&loop->postponed);
    int status = uv_loop_init(&loop->uv);
    if (status != 0)
        return FAIL(error, "cannot make an event loop: %s", uv_strerror(status));

    uv_prepare_init(&loop->uv, &loop->before_wait);
    uv_prepare_start(&loop->before_wait, on_before_wait);
    uv_unref((uv_handle_t *)&loop->before_wait);
    uv_idle_init(&loop->uv, &loop->busy);
    uv_timer_init(&loop->uv, &loop->timer);
    uv_unref((uv_handle_t *)&loop->timer);
    return true;
}

void loop_run(struct loop *loop)
{
    do {
        run_tasks(loop);
        uv_run(&loop->uv, UV_RUN_DEFAULT);
    } while (has_tasks(loop));

    uv_close((uv_handle_t *)&loop->before_wait, NULL);
    uv_close((uv_handle_t *)&loop->busy, NULL);
    uv_close((uv_handle_t *)&loop->timer, NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    int status = uv_loop_close(&loop->uv);
    assert(status == 0);
    buffer_free(&loop->wire);
    buffer_free(&loop->plain);
}

void loop_run_until_interrupted(struct loop *loop)
{
    uv_ref((uv_handle_t *)&loop->before_wait);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    uv_unref((uv_handle_t *)&loop->before_wait);
}

uint64_t uptime_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static struct deadline *earliest_deadline(struct loop *loop)
{
    struct deadline *earliest = NULL;
    for (size_t i = 0; i < loop->queue_count; i++) {
        struct list *queue = &loop->queues[i].deadlines;
        if (list_is_empty(queue))
            continue;
        struct deadline *first = CONTAINER_OF(queue->ring.next, struct deadline, node);
        if (!earliest || first->due < earliest->due)
            earliest = first;
    }
    return earliest;
}

static void on_timer(uv_timer_t *timer);

static void wake_by(struct loop *loop, uint64_t due)
{
    if (due >= loop->timer_due)
        return;
    loop->timer_due = due;
    uv_timer_start(&loop->timer, on_timer, due - loop_now(loop), 0);
}

static void on_timer(uv_timer_t *timer)
{
    struct loop *loop = CONTAINER_OF(timer, struct loop, timer);
    loop->timer_due = UINT64_MAX;

    struct deadline *deadline = NULL;
    while ((deadline = earliest_deadline(loop)) && deadline->due <= loop_now(loop)) {
        deadline_clear(deadline);
        deadline->expire(deadline);
    }
    if (deadline)
        wake_by(loop, deadline->due);
}

static struct list *queue_for(struct loop *loop, uint64_t duration)
{
    for (size_t i = 0; i < loop->queue_count; i++)
        if (loop->queues[i].duration == duration)
            return &loop->queues[i].deadlines;

    assert(duration > 0 && loop->queue_count < DEADLINE_QUEUES_MAX);
    size_t added = loop->queue_count++;
    loop->queues[added].duration = duration;
    list_init(&loop->queues[added].deadlines);
    return &loop->queues[added].deadlines;
}

void deadline_set(struct loop *loop, struct deadline *deadline, uint64_t duration_ms,
                  void (*expire)(struct deadline *deadline))
{
    deadline_clear(deadline);
    deadline->due = loop_now(loop) + duration_ms;
    deadline->expire = expire;
    list_append(queue_for(loop, duration_ms), &deadline->node);
    wake_by(loop, deadline->due);
}

struct watch {
    uv_poll_t poll;
    int fd, events;
    watch_callback *callback;
    void *context;
};

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct watch *watch = CONTAINER_OF(poll, struct watch, poll);
    if (status < 0) {
        /* libuv has stopped the handle, but some errors pass: an ICMP reply, a netlink overrun. */
        events = watch->events;
        uv_poll_start(poll, events, on_poll);
    }
    watch->callback(watch->context, events);
}

struct watch *watch_open(struct loop *loop, int fd, int events, watch_callback *callback,
                         void *context)
{
    struct watch *watch = NEW(struct watch);
    *watch = (struct watch){.fd = fd, .callback = callback, .context = context};
    if (uv_poll_init(&loop->uv, &watch->poll, fd) != 0) {
        close(fd);
        free(watch);
        return NULL;
    }
    watch_set(watch, events);
    return watch;
}

void watch_set(struct watch *watch, int events)
{
    if (events != watch->events)
        uv_poll_start(&watch->poll, events, on_poll);
    watch->events = events;
}

static void on_watch_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct watch, poll));
}

void watch_close(struct watch *watch)
{
    if (!watch)
        return;
    uv_close((uv_handle_t *)&watch->poll, on_watch_closed);
    close(watch->fd);
}
