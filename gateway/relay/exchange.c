/* An exchange's life, and its records. */
#include <stdlib.h>

#include "aws/chunks.h"
#include "base/alloc.h"
#include "relay/caps.h"
#include "relay/exchange_parts.h"

struct exchange *exchange_at(struct node *node)
{
    return CONTAINER_OF(node, struct exchange, in_sandbox);
}

static struct loop *loop_of(const struct exchange *ex)
{
    return &ex->sandbox->worker->loop;
}

static void audit(struct exchange *ex, struct fault fault, bool is_open)
{
    const struct request *request = &ex->route.request;
    const struct field *traceparent = fields_find(&ex->head.fields, S("traceparent"));
    struct address_text upstream =
        ex->has_reach ? address_text(&ex->reach.peer) : (struct address_text){0};
    bool is_request = ex->record.event == EVENT_REQUEST;

    struct record record = {
        .event = ex->record.event,
        .serial = ex->record.serial,
        .is_open = is_open,
        .scheme = is_request ? scheme_name(request->destination.scheme) : S(""),
        .host = request->destination.host,
        .port = request->destination.port,
        .method = request->method,
        .path = request->path,
        .is_websocket = ex->head.is_websocket,
        .status = ex->record.status,
        .secret = ex->record.secret,
        .certificate = ex->record.certificate,
        .masked = ex->screen ? ex->screen->masker.finds : 0,
        .upstream = slice_of(upstream.text),
        .destination = ex->record.destination,
        .bytes_up = ex->sends ? ex->upload.received : 0,
        .bytes_down = ex->record.bytes_down,
        .duration_ms = loop_now(loop_of(ex)) - ex->started,
        .traceparent = traceparent ? traceparent->value : S(""),
        .would_deny = slice_of(fault.reason ? NULL : reason_info(ex->verdict.waived)->code),
        .context = ex->record.context,
    };
    record_set_policy(&record, ex->route.policy);
    if (fault.reason && !record.status && is_request)
        record.status = fault_status(fault);
    sandbox_audit(ex->sandbox, &record, fault);
}

static void reap(struct task *task)
{
    struct exchange *ex = CONTAINER_OF(task, struct exchange, reap);
    upload_drop_copy(&ex->upload);
    exchange_drop_reply(ex);
    exchange_drop_signer(ex);
    guarded_wipe(&ex->certificate);
    policy_free(ex->route.policy);
    (ex->screen || ex->token_serial ? arena_wipe : arena_free)(&ex->arena);
    charge_close(&ex->charge);
    free(ex);
}

/* The one way out. A stream may abort from within a call to it, so this can be reached twice. */
void exchange_finish(struct exchange *ex, struct fault fault)
{
    if (node_is_listed(&ex->reap.node))
        return;
    task_defer(loop_of(ex), &ex->reap, reap);
    node_remove(&ex->in_sandbox);
    charge_set(&ex->charge, RESOURCE_REQUESTS, 0);
    exchange_release_gathered(ex);
    claim_cancel(&ex->claim);
    node_remove(&ex->waiter.node);
    deadline_clear(&ex->awaiting);
    deadline_clear(&ex->silence);
    deadline_clear(&ex->early_record);
    audit(ex, fault, false);
    stream_abort(&ex->upstream, fault);
    stream_abort(&ex->guest, fault);
}

static void on_silence(struct deadline *deadline)
{
    exchange_finish(
        CONTAINER_OF(deadline, struct exchange, silence),
        fault_of(REASON_UPSTREAM_TIMEOUT,
                 "No byte moved in either direction for as long as upstream.timeout allows."));
}

void exchange_note_progress(struct exchange *ex)
{
    deadline_set(loop_of(ex), &ex->silence, ex->sandbox->worker->settings.timeout_ms, on_silence);
}

/* A body is only ever added to, so the room beyond it is untouched, and not resident. */
void exchange_recharge(struct exchange *ex)
{
    charge_set(&ex->charge, RESOURCE_MEMORY,
               sizeof *ex + arena_size(&ex->arena) + buffer_len(&ex->upload.kept) +
                   (ex->chunks ? ex->chunks->held.capacity : 0) + exchange_reply_size(ex));
}

struct fault exchange_blame(const struct exchange *ex, struct fault fault)
{
    struct fault excess = caps_check_memory(ex->sandbox);
    return excess.reason ? excess : fault;
}

static void on_still_open(struct deadline *deadline)
{
    audit(CONTAINER_OF(deadline, struct exchange, early_record), (struct fault){0}, true);
}

void exchange_start_clocks(struct exchange *ex)
{
    exchange_note_progress(ex);
    deadline_set(loop_of(ex), &ex->early_record, EARLY_RECORD_MS, on_still_open);
}

void exchange_adopt(struct exchange *ex, const struct verdict *verdict)
{
    const struct policy *policy = policy_hold(ex->sandbox->policy);
    policy_free(ex->route.policy);
    ex->route.policy = policy;
    ex->policy_serial = ex->sandbox->policy_serial;
    ex->verdict = *verdict;
    ex->is_spared = false;
}

struct stream *exchange_open(const struct arrival *arrival)
{
    struct worker *worker = arrival->sandbox->worker;
    struct exchange *ex = NEW(struct exchange);
    ex->guest.ops = &exchange_guest_ops;
    ex->upstream.ops = &exchange_upstream_ops;
    ex->arrival = arrival;
    ex->sandbox = arrival->sandbox;
    ex->started = loop_now(&worker->loop);
    ex->route.share = ex->sandbox->share;
    charge_open(&ex->charge, ex->sandbox->share);
    charge_set(&ex->charge, RESOURCE_REQUESTS, 1);
    list_append(&ex->sandbox->exchanges, &ex->in_sandbox);
    ex->record.event = arrival->is_opaque              ? EVENT_TLS
                       : arrival->scheme == SCHEME_TCP ? EVENT_TCP
                                                       : EVENT_REQUEST;
    if (ex->sandbox->context.len)
        ex->record.context = arena_copy(&ex->arena, ex->sandbox->context);
    ex->record.serial = worker_next_serial(worker);

    /* In case no head ever comes. */
    ex->route.policy = policy_hold(ex->sandbox->policy);
    ex->route.request.destination =
        (struct destination){arrival->scheme, hostname_slice(&arrival->name), arrival->port};
    return &ex->guest;
}
