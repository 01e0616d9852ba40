#include "relay/exchange.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "relay/internal.h"
#include "relay/rewrite.h"
#include "relay/upload.h"
#include "relay/worker.h"

enum {
    SENDS_MAX = 11
};

struct exchange {
    struct stream guest, upstream;
    const struct arrival *arrival;
    struct sandbox *sandbox;
    struct arena arena;

    struct head head; /* as the guest sent it */
    struct route route;
    struct verdict verdict;

    struct claim claim;
    struct upload upload;
    unsigned sends;
    bool was_reused, has_replayed;

    struct address_text upstream_address;
    uint64_t started;
    struct record record;
    struct deadline silence, early_record;
    struct task reap;
};

static struct exchange *from_guest(struct stream *stream)
{
    return CONTAINER_OF(stream, struct exchange, guest);
}

static struct exchange *from_upstream(struct stream *stream)
{
    return CONTAINER_OF(stream, struct exchange, upstream);
}

static struct loop *loop_of(const struct exchange *ex)
{
    return &ex->sandbox->worker->loop;
}

static void audit(struct exchange *ex, struct fault fault, bool is_open)
{
    const struct request *request = &ex->route.request;
    const struct field *traceparent = fields_find(&ex->head.fields, S("traceparent"));
    struct record *record = &ex->record;

    record->is_open = is_open;
    if (record->event == EVENT_REQUEST)
        record->scheme = scheme_name(request->destination.scheme);
    record->host = request->destination.host;
    record->port = request->destination.port;
    record->method = request->method;
    record->path = request->path;
    record->bytes_up = ex->sends ? ex->upload.received : 0;
    record->upstream = slice_of(ex->upstream_address.text);
    record->traceparent = traceparent ? traceparent->value : S("");
    record_set_policy(record, ex->route.policy);
    record->duration_ms = loop_now(loop_of(ex)) - ex->started;
    if (fault.reason && !record->status && record->event == EVENT_REQUEST)
        record->status = fault_status(fault);
    sandbox_audit(ex->sandbox, record, fault);
}

static void reap(struct task *task)
{
    struct exchange *ex = CONTAINER_OF(task, struct exchange, reap);
    upload_drop_copy(&ex->upload);
    arena_free(&ex->arena);
    free(ex);
}

/* The one way out. A stream may abort from within a call to it, so this can be reached twice. */
static void finish(struct exchange *ex, struct fault fault)
{
    if (node_is_listed(&ex->reap.node))
        return;
    task_defer(loop_of(ex), &ex->reap, reap);
    ex->sandbox->exchange_count--;
    claim_cancel(&ex->claim);
    deadline_clear(&ex->silence);
    deadline_clear(&ex->early_record);
    audit(ex, fault, false);
    stream_abort(&ex->upstream, fault);
    stream_abort(&ex->guest, fault);
}

static void on_silence(struct deadline *deadline)
{
    finish(CONTAINER_OF(deadline, struct exchange, silence),
           fault_of(REASON_UPSTREAM_TIMEOUT,
                    "No byte moved in either direction for as long as upstream.timeout allows."));
}

static void note_progress(struct exchange *ex)
{
    deadline_set(loop_of(ex), &ex->silence, ex->sandbox->worker->settings.timeout_ms, on_silence);
}

static void on_still_open(struct deadline *deadline)
{
    audit(CONTAINER_OF(deadline, struct exchange, early_record), (struct fault){0}, true);
}

/* Asks the sandbox's present policy, and gets the value of the credential that it grants. */
static struct fault authorise(struct exchange *ex, struct slice *secret)
{
    const struct worker *worker = ex->sandbox->worker;
    ex->route.policy = ex->sandbox->policy;
    ex->verdict = judge_request(ex->route.policy, &ex->route.request);
    if (ex->verdict.fault.reason)
        return ex->verdict.fault;
    if (!worker_can_audit(worker))
        return fault_of(
            REASON_AUDIT_UNAVAILABLE,
            "The gateway cannot write its audit log, so it sends nothing. Try again later.");

    if (ex->sandbox->exchange_count > worker->settings.connections_max)
        return fault_of(REASON_LIMIT_EXCEEDED,
                        "The sandbox has too many open requests. Let some finish.");

    const struct binding *binding = ex->verdict.binding;
    const struct slice *value = binding ? map_get(&worker->secrets, binding->secret) : &S("");
    if (!value)
        return fault_of(REASON_SECRET_UNAVAILABLE, "The gateway lacks this host's credential.");
    *secret = *value;
    return (struct fault){0};
}

static void send_end(struct exchange *ex)
{
    rewrite_request_fields(&ex->upload.trailers, ex->route.policy, &ex->verdict);
    stream_send_end(&ex->upstream, &ex->upload.trailers);
}

/* Sends all that there is so far. The upstream stream has just been joined; `joined` is NULL if it
 * is the gateway's own. */
static void send_request(struct exchange *ex, const struct joined *joined, struct slice secret)
{
    if (joined)
        ex->upstream_address = address_text(&joined->peer);
    ex->record.secret = ex->verdict.binding ? ex->verdict.binding->secret : S("");
    ex->sends++;

    struct head head = rewrite_request(&ex->head, &ex->route.request, ex->route.policy,
                                       &ex->verdict, secret, &ex->arena);
    stream_send_head(&ex->upstream, &head);
    upload_start(&ex->upload, &ex->upstream, joined && joined->multiplexes);
    if (ex->upload.has_ended)
        send_end(ex);
}

static void on_claim_done(struct claim *claim, const struct dialled *dialled);

/* Every way upstream leads through here, so the policy is asked just before anything is sent,
 * however long a dial took. `dialled` is a new connection for this exchange, or NULL. */
static void forward(struct exchange *ex, const struct dialled *dialled)
{
    struct pool *pool = &ex->sandbox->pool;
    struct slice secret = {0};
    struct joined joined;
    struct fault fault = dialled && !dialled->conn ? dialled->fault : authorise(ex, &secret);
    ex->was_reused = !dialled;

    if (fault.reason) {
        conn_close(dialled ? dialled->conn : NULL, CONN_CLOSE);
        finish(ex, fault);
    } else if (dialled) {
        joined = pool_join_new(pool, &ex->route, dialled, &ex->upstream);
        send_request(ex, &joined, secret);
    } else if (destination_is_internal(&ex->route.request.destination)) {
        stream_join(service_open(loop_of(ex), internal_answer, ex->sandbox), &ex->upstream);
        send_request(ex, NULL, secret);
    } else if (pool_join(pool, &ex->route, &ex->upstream, &joined)) {
        send_request(ex, &joined, secret);
    } else {
        pool_claim(pool, &ex->claim, &ex->route, on_claim_done);
    }
}

static void on_claim_done(struct claim *claim, const struct dialled *dialled)
{
    /* The operator is told the address, and the guest is not. */
    struct exchange *ex = CONTAINER_OF(claim, struct exchange, claim);
    if (dialled && dialled->fault.reason == REASON_ADDRESS_FORBIDDEN &&
        dialled->reach.origins.count)
        ex->record.destination = arena_copy(
            &ex->arena, slice_of(address_text(&dialled->reach.origins.addresses[0]).text));
    forward(ex, dialled);
}

/* RFC 9110 section 9.2.2. One with a body is left to its client, which knows what it meant. */
static bool is_replayable(const struct head *head)
{
    static const struct slice idempotent[] = {SLICE_INIT("GET"), SLICE_INIT("HEAD"),
                                              SLICE_INIT("OPTIONS"), SLICE_INIT("PUT"),
                                              SLICE_INIT("DELETE")};
    for (size_t i = 0; i < COUNT_OF(idempotent); i++)
        if (slice_equal(head->method, idempotent[i]))
            return !head->has_body;
    return false;
}

static void on_request_head(struct stream *stream, struct head *head)
{
    struct exchange *ex = from_guest(stream);
    ex->head = head_copy(head, &ex->arena);

    struct fault fault = admit_request(ex->arrival, &ex->head, &ex->route.request, &ex->arena);
    if (fault.reason) {
        finish(ex, fault);
        return;
    }
    note_progress(ex);
    deadline_set(loop_of(ex), &ex->early_record, EARLY_RECORD_MS, on_still_open);
    forward(ex, NULL);
}

static void on_request_body(struct stream *stream, struct slice bytes)
{
    struct exchange *ex = from_guest(stream);
    note_progress(ex);
    upload_add(&ex->upload, &ex->upstream, bytes);
}

static void on_request_end(struct stream *stream, struct fields *trailers)
{
    struct exchange *ex = from_guest(stream);
    ex->upload.has_ended = true;
    ex->upload.trailers = fields_copy(trailers, &ex->arena);
    if (ex->upload.is_sending)
        send_end(ex);
    if (!stream_is_joined(&ex->guest))
        finish(ex, (struct fault){0});
}

static void on_reply_consumed(struct stream *stream, size_t len)
{
    note_progress(from_guest(stream));
    stream_send_consumed(&from_guest(stream)->upstream, len);
}

static void on_guest_abort(struct stream *stream, struct fault fault)
{
    struct exchange *ex = from_guest(stream);
    if (!fault.reason && !fault.detail && !ex->guest.has_ended)
        fault.detail = "The guest's connection ended before the reply did.";
    finish(ex, fault);
}

/* An origin that ignores the offer answers a plain GET, and the policy may have withheld that. */
static struct fault judge_declined_upgrade(const struct exchange *ex)
{
    struct request plain = ex->route.request;
    plain.is_websocket = false;
    if (!judge_request(ex->route.policy, &plain).fault.reason)
        return (struct fault){0};
    return fault_of(REASON_METHOD_NOT_ALLOWED,
                    "The origin did not agree to a WebSocket. Its reply is withheld, since this "
                    "sandbox's policy does not allow a plain GET here.");
}

static void on_reply_head(struct stream *stream, struct head *head)
{
    struct exchange *ex = from_upstream(stream);
    note_progress(ex);
    upload_drop_copy(&ex->upload);

    struct fault fault = {0};
    if (ex->head.is_websocket && head->status >= 200)
        fault = judge_declined_upgrade(ex);
    if (fault.reason) {
        finish(ex, fault);
        return;
    }
    if (head->status >= 200 || head->is_websocket)
        ex->record.status = head->status;
    rewrite_reply_fields(&head->fields);
    stream_send_head(&ex->guest, head);
}

static void on_reply_body(struct stream *stream, struct slice bytes)
{
    struct exchange *ex = from_upstream(stream);
    note_progress(ex);
    ex->record.bytes_down += bytes.len;
    stream_send_body(&ex->guest, bytes);
}

static void on_reply_end(struct stream *stream, struct fields *trailers)
{
    struct exchange *ex = from_upstream(stream);
    rewrite_reply_fields(trailers);
    stream_send_end(&ex->guest, trailers);
    if (!stream_is_joined(&ex->guest))
        finish(ex, (struct fault){0});
}

static void on_request_consumed(struct stream *stream, size_t len)
{
    struct exchange *ex = from_upstream(stream);
    note_progress(ex);
    stream_send_consumed(&ex->guest, upload_credit(&ex->upload, len));
}

static void on_upstream_abort(struct stream *stream, struct fault fault)
{
    struct exchange *ex = from_upstream(stream);
    /* The origin may have been closing an idle connection at the very moment that it was reused. */
    bool may_replay =
        fault.is_unanswered && ex->was_reused && !ex->has_replayed && is_replayable(&ex->head);

    if (!(fault.is_unprocessed || may_replay) || ex->sends == SENDS_MAX ||
        !upload_rewind(&ex->upload)) {
        finish(ex, ex->guest.has_ended ? (struct fault){0} : fault);
    } else if (fault.is_unprocessed) {
        forward(ex, NULL);
    } else {
        ex->has_replayed = true;
        pool_claim(&ex->sandbox->pool, &ex->claim, &ex->route, on_claim_done);
    }
}

struct stream *exchange_open(const struct arrival *arrival)
{
    static const struct stream_ops guest_ops = {on_request_head, on_request_body, on_request_end,
                                                on_reply_consumed, on_guest_abort};
    static const struct stream_ops upstream_ops = {on_reply_head, on_reply_body, on_reply_end,
                                                   on_request_consumed, on_upstream_abort};

    struct worker *worker = arrival->sandbox->worker;
    struct exchange *ex = NEW(struct exchange);
    ex->guest.ops = &guest_ops;
    ex->upstream.ops = &upstream_ops;
    ex->arrival = arrival;
    ex->sandbox = arrival->sandbox;
    ex->started = loop_now(&worker->loop);
    ex->sandbox->exchange_count++;
    ex->record.event = arrival->scheme == SCHEME_TCP ? EVENT_TCP : EVENT_REQUEST;
    ex->record.serial = worker->last_request++ * worker->worker_count + worker->index + 1;

    /* In case no head ever comes. */
    ex->route.policy = ex->sandbox->policy;
    ex->route.request.destination =
        (struct destination){arrival->scheme, hostname_slice(&arrival->name), arrival->port};
    return &ex->guest;
}
