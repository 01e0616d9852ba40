/* Audit records, on their way from a worker to the supervisor. Floods are folded here, before they
 * can crowd the channel that all sandboxes share. */
#include "relay/worker.h"

#define BATCH_SIZE  (32 * KIB)
#define BACKLOG_MAX (4 * MIB) /* reached only if the supervisor has stalled */

enum {
    BATCH_DELAY_MS = 20
};

static bool is_backed_up(const struct worker *worker)
{
    return !worker->channel.conn || conn_backlog(worker->channel.conn) > BACKLOG_MAX;
}

bool worker_can_audit(const struct worker *worker)
{
    return !worker->audit_has_failed && !is_backed_up(worker);
}

static void send_batch(struct worker *worker)
{
    deadline_clear(&worker->records_due);
    if (buffer_len(&worker->records))
        channel_send(&worker->channel, MESSAGE_RECORDS, &worker->records);
}

static void on_batch_due(struct deadline *deadline)
{
    send_batch(CONTAINER_OF(deadline, struct worker, records_due));
}

static void add_to_batch(void *context, const struct record *record)
{
    struct worker *worker = context;
    record_encode(record, &worker->records);
    if (buffer_len(&worker->records) >= BATCH_SIZE)
        send_batch(worker);
    else if (!deadline_is_set(&worker->records_due))
        deadline_set(&worker->loop, &worker->records_due, BATCH_DELAY_MS, on_batch_due);
}

void worker_flush_records(struct worker *worker)
{
    deadline_clear(&worker->fold_due);
    fold_flush(&worker->fold, add_to_batch, worker);
    send_batch(worker);
}

/* While the supervisor is stalled the window stays open, so refusals are counted and not lost. */
static void on_fold_due(struct deadline *deadline)
{
    struct worker *worker = CONTAINER_OF(deadline, struct worker, fold_due);
    if (is_backed_up(worker))
        deadline_set(&worker->loop, deadline, FOLD_WINDOW_MS, on_fold_due);
    else
        worker_flush_records(worker);
}

void sandbox_audit(struct sandbox *sandbox, struct record *record, struct fault fault)
{
    struct worker *worker = sandbox->worker;
    record->time_ms = record_time_now();
    record->mark = sandbox->mark;
    record->reason = fault.reason;
    record->detail = slice_of(fault.detail);
    if (!record->policy_hash.len) {
        record_set_policy(record, sandbox->policy);
        record->context = sandbox->context;
    }

    if (!fold_absorb(&worker->fold, record))
        add_to_batch(worker, record);
    if (worker->fold.kinds.count && !deadline_is_set(&worker->fold_due))
        deadline_set(&worker->loop, &worker->fold_due, FOLD_WINDOW_MS, on_fold_due);
}
