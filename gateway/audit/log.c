#include "audit/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define UNWRITTEN_MAX (16 * MIB)

/* A worker sends its records in batches, of up to 128 KiB as lines, and goes on serving until it
 * hears that the disk is full. */
#define RESERVE_PER_WORKER (512 * KIB)
#define RESERVE_MIN        MIB

enum {
    RETRY_MS = 250,
    LOOK_MS = 1000, /* at an idle log, which another program may have moved */
};

static void on_turn_end(struct task *task);

static void append(struct audit_log *log, const struct record *record)
{
    /* The requests that were let through before the disk filled are few, and matter most. */
    bool is_precious = record->event == EVENT_ADMIN || record->upstream.len;
    metrics_count(&log->metrics, record);
    if (buffer_len(&log->store.unwritten) > (is_precious ? 2 * UNWRITTEN_MAX : UNWRITTEN_MAX)) {
        log->lost += record->count ? record->count : 1;
        log->metrics.lost += record->count ? record->count : 1;
        return;
    }

    struct record_origin origin = {
        .seq = ++log->seq,
        .run = log->run,
        .gateway = slice_of(log->gateway),
        .sandbox = log->events->find_sandbox(log->owner, record->mark),
    };
    record_write_json(record, &origin, &log->store.unwritten);
    if (log->is_available || is_precious)
        task_defer(log->loop, &log->write, on_turn_end);
}

static struct record admin_record(const char *action, const char *detail)
{
    return (struct record){.event = EVENT_ADMIN,
                           .time_ms = record_time_now(),
                           .action = slice_of(action),
                           .detail = slice_of(detail)};
}

static void on_note(struct audit_store *store, const char *action, const char *detail)
{
    struct record record = admin_record(action, detail);
    append(CONTAINER_OF(store, struct audit_log, store), &record);
}

static bool write_out(struct audit_log *log, struct error *error)
{
    uint64_t seq_before = log->store.written_seq;
    bool ok = audit_store_write(&log->store, log->max_size, error);
    if (log->store.written_seq != seq_before) {
        list_each(node, &log->listeners) {
            struct audit_listener *listener = CONTAINER_OF(node, struct audit_listener, node);
            listener->on_written(listener);
        }
    }
    return ok;
}

static void on_look(struct deadline *look);

static void try_writing(struct audit_log *log)
{
    struct error error;
    bool is_available = write_out(log, &error);
    deadline_set(log->loop, &log->look, is_available ? LOOK_MS : RETRY_MS, on_look);
    if (is_available == log->is_available)
        return;

    log->is_available = is_available;
    if (is_available) {
        char detail[64];
        snprintf(detail, sizeof detail, "%" PRIu64 " records were lost", log->lost);
        buffer_free(&log->store.unwritten);
        on_note(&log->store, "audit_resumed", detail);
        report("the audit log can be written again; %s", detail);
        log->lost = 0;
    } else {
        report("%s; new requests are refused until that clears", error.text);
    }
    log->events->on_availability(log->owner, is_available);
}

static void on_look(struct deadline *look)
{
    try_writing(CONTAINER_OF(look, struct audit_log, look));
}

static void on_turn_end(struct task *task)
{
    try_writing(CONTAINER_OF(task, struct audit_log, write));
}

bool audit_log_open(struct audit_log *log, struct loop *loop, const char *path,
                    const char *state_dir, const struct audit_events *events, void *owner,
                    struct error *error)
{
    log->events = events;
    log->owner = owner;
    log->is_available = true;
    size_t reserve = size_max(RESERVE_MIN, log->workers * RESERVE_PER_WORKER);
    if (!audit_store_open(&log->store, path, state_dir, reserve, on_note, error)) {
        audit_store_close(&log->store);
        return false;
    }
    log->loop = loop;
    log->seq = log->store.written_seq;
    list_init(&log->listeners);
    gethostname(log->gateway, sizeof log->gateway - 1);
    return true;
}

void audit_log_flush(struct audit_log *log)
{
    /* A failure is met again at the end of the turn, where the owner can be told. */
    struct error ignored;
    if (log->is_available && !write_out(log, &ignored))
        task_defer(log->loop, &log->write, on_turn_end);
}

void audit_log_add(struct audit_log *log, const struct record *record)
{
    append(log, record);
    if (buffer_len(&log->store.unwritten) > audit_store_batch_size(log->max_size))
        audit_log_flush(log);
}

void audit_log_admin(struct audit_log *log, const char *action, const char *detail)
{
    struct record record = admin_record(action, detail);
    audit_log_add(log, &record);
}

void audit_log_begin_run(struct audit_log *log, const char *action)
{
    on_note(&log->store, action, NULL);
    log->run = log->seq;
}

void audit_log_close(struct audit_log *log)
{
    if (!log->loop)
        return;
    struct error error;
    if (!write_out(log, &error))
        report("the last audit records are lost: %s", error.text);
    audit_store_close(&log->store);
    task_cancel(&log->write);
    deadline_clear(&log->look);
    log->loop = NULL;
}
