#include "audit/follow.h"

#include <stdlib.h>

#include "audit/reader.h"
#include "base/alloc.h"

#define WINDOW (64 * KIB)

struct follower {
    struct audit_listener listener;
    struct audit_log *log;
    const struct follow_events *events;
    void *owner;

    struct buffer sandbox;
    bool waits, takes_all_kept;
    uint64_t opened_at; /* where the log then ended */

    struct reader reader;
    struct buffer lines; /* of the present step */
    size_t unconsumed;
    struct task step;
};

static bool is_done(const struct follower *follower)
{
    return !follower->waits && follower->reader.seq >= follower->opened_at;
}

static bool on_line(void *context, const struct line *line)
{
    struct follower *follower = context;
    struct slice sandbox = buffer_view(&follower->sandbox);
    if (!sandbox.len || slice_equal(sandbox, line->sandbox)) {
        buffer_add(&follower->lines, line->text);
        buffer_add_char(&follower->lines, '\n');
    }
    return !is_done(follower);
}

/* Whether the gap is a hole that another program had made between the records that are kept, before
 * the follower began. Then nothing that it asked for is missing. */
static bool may_pass_gap(const struct follower *follower)
{
    const struct reader *reader = &follower->reader;
    uint64_t first = 0;
    uint64_t last = 0;
    struct error ignored;
    return follower->takes_all_kept && reader->resumes <= follower->opened_at &&
           reader_extent(reader->path, &first, &last, &ignored) && first <= reader->seq;
}

static void on_end_due(struct task *task)
{
    struct follower *follower = CONTAINER_OF(task, struct follower, step);
    reader_free(&follower->reader);
    follower->events->on_end(follower->owner, is_done(follower));
}

static void end_soon(struct follower *follower)
{
    node_remove(&follower->listener.node);
    task_defer(follower->log->loop, &follower->step, on_end_due);
}

static void on_step(struct task *task);

static void go_on(struct follower *follower)
{
    if (node_is_listed(&follower->listener.node) && follower->unconsumed < WINDOW)
        task_defer(follower->log->loop, &follower->step, on_step);
}

/* Reads one block, so that a long backlog takes turns with the loop's other work. */
static void on_step(struct task *task)
{
    struct follower *follower = CONTAINER_OF(task, struct follower, step);
    struct error error;
    enum read_result result = reader_step(&follower->reader, on_line, follower, &error);
    struct buffer lines = follower->lines;
    follower->lines = (struct buffer){0};
    follower->unconsumed += buffer_len(&lines);

    if (result == READ_FAILED)
        report("%s", error.text);
    if (!is_done(follower) &&
        (result == READ_MORE || (result == READ_GAP && may_pass_gap(follower))))
        go_on(follower);
    else if (result != READ_END || !follower->waits)
        end_soon(follower);

    /* Last, since the owner may close the follower. */
    if (buffer_len(&lines))
        follower->events->on_lines(follower->owner, buffer_view(&lines));
    buffer_free(&lines);
}

static void on_written(struct audit_listener *listener)
{
    struct follower *follower = CONTAINER_OF(listener, struct follower, listener);
    if (follower->unconsumed >= WINDOW)
        reader_release_deleted(&follower->reader);
    go_on(follower);
}

static bool on_probed(void *context, const struct line *line)
{
    (void)line;
    *(bool *)context = true;
    return false;
}

/* Looks for the record that follows `after`, which lies within a block or two of where it seeks. */
static bool can_start(const struct audit_log *log, uint64_t after, enum follow_refusal *refusal)
{
    enum {
        STEPS_MAX = 8
    };
    struct reader probe;
    struct error ignored;
    bool is_found = false;
    enum read_result result = READ_MORE;
    reader_init(&probe, log->store.path, after);
    for (int step = 0; step < STEPS_MAX && result == READ_MORE && !is_found; step++)
        result = reader_step(&probe, on_probed, &is_found, &ignored);
    reader_free(&probe);

    bool is_gone =
        result == READ_GAP || (result == READ_END && after && after < log->store.written_seq);
    *refusal = is_gone ? FOLLOW_GONE : FOLLOW_UNREADABLE;
    return !is_gone && result != READ_FAILED;
}

struct follower *follower_open(struct audit_log *log, const struct follow_request *request,
                               const struct follow_events *events, void *owner,
                               enum follow_refusal *refusal)
{
    audit_log_flush(log);
    if (request->after > log->seq) {
        *refusal = FOLLOW_AHEAD;
        return NULL;
    }
    if (!can_start(log, request->after, refusal))
        return NULL;

    struct follower *follower = NEW(struct follower);
    *follower = (struct follower){.listener.on_written = on_written,
                                  .log = log,
                                  .events = events,
                                  .owner = owner,
                                  .waits = request->waits,
                                  .takes_all_kept = request->after == 0,
                                  .opened_at = log->store.written_seq};
    buffer_add(&follower->sandbox, request->sandbox);
    reader_init(&follower->reader, log->store.path, request->after);
    list_append(&log->listeners, &follower->listener.node);
    if (is_done(follower))
        end_soon(follower);
    else
        go_on(follower);
    return follower;
}

void follower_consumed(struct follower *follower, size_t len)
{
    bool was_held = follower->unconsumed >= WINDOW;
    follower->unconsumed -= size_min(len, follower->unconsumed);
    if (was_held)
        go_on(follower);
}

void follower_close(struct follower *follower)
{
    if (!follower)
        return;
    node_remove(&follower->listener.node);
    task_cancel(&follower->step);
    reader_free(&follower->reader);
    buffer_free(&follower->sandbox);
    free(follower);
}
