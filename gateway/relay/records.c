/* Audit records, on their way from a worker to the supervisor. Floods are folded here, before they
 * can crowd the channel that all sandboxes share. */
#include "relay/caps.h"
#include "relay/worker.h"

#define BATCH_SIZE  (32 * KIB)
#define BUSY_SIZE   (2 * KIB) /* a batch of about 15 records */
#define BACKLOG_MAX (4 * MIB) /* reached only if the supervisor has stalled */

enum {
    BATCH_DELAY_MS = 20,
    BUSY_BATCH_DELAY_MS = 100, /* waking the supervisor costs as much as several requests */
    KEYS_SIZE = 280            /* what JSON adds to a record */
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
    if (buffer_len(&worker->records) >= BUSY_SIZE)
        worker->busy_until = loop_now(&worker->loop) + BATCH_DELAY_MS;
    if (buffer_len(&worker->records))
        channel_send(&worker->channel, MESSAGE_RECORDS, &worker->records);
}

static void on_batch_due(struct deadline *deadline)
{
    send_batch(CONTAINER_OF(deadline, struct worker, records_due));
}

/* Returns about the size of its line in the log. */
static size_t add_to_batch(struct worker *worker, const struct record *record)
{
    size_t before = buffer_len(&worker->records);
    record_encode(record, &worker->records);
    size_t size = buffer_len(&worker->records) - before + KEYS_SIZE;
    if (buffer_len(&worker->records) >= BATCH_SIZE)
        send_batch(worker);
    else if (!deadline_is_set(&worker->records_due))
        deadline_set(&worker->loop, &worker->records_due,
                     loop_now(&worker->loop) < worker->busy_until ? BUSY_BATCH_DELAY_MS
                                                                  : BATCH_DELAY_MS,
                     on_batch_due);
    return size;
}

static void add_summary(void *context, const struct record *summary)
{
    add_to_batch(context, summary);
}

void worker_flush_records(struct worker *worker)
{
    deadline_clear(&worker->fold_due);
    fold_flush(&worker->fold, add_summary, worker);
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

    if (!fold_absorb(&worker->fold, record, caps_audit_is_spent(sandbox)))
        caps_count_record(sandbox, add_to_batch(worker, record));
    if (worker->fold.kinds.count && !deadline_is_set(&worker->fold_due))
        deadline_set(&worker->loop, &worker->fold_due, FOLD_WINDOW_MS, on_fold_due);
}
