/* The request's way up: judged, given its credentials, and sent on a connection that may have it.
 */
#include "relay/budget.h"
#include "relay/caps.h"
#include "relay/exchange_parts.h"
#include "relay/internal.h"
#include "relay/rewrite.h"

enum {
    SENDS_MAX = 11
};

static struct exchange *from_guest(struct stream *stream)
{
    return CONTAINER_OF(stream, struct exchange, guest);
}

static size_t size_of_fields(const struct fields *fields)
{
    size_t size = 0;
    for (size_t i = 0; i < fields->count; i++)
        size += fields->items[i].name.len + fields->items[i].value.len;
    return size;
}

/* A head can carry data out as well as a body can, so all of it counts. */
static struct fault take_budgets(struct exchange *ex)
{
    const struct head *head = &ex->head;
    size_t size =
        head->method.len + head->authority.len + head->target.len + size_of_fields(&head->fields);

    struct fault fault = budget_take_connection(ex->sandbox, ex->arrival->conn);
    if (!fault.reason)
        fault = budget_take_request(ex->sandbox);
    if (!fault.reason)
        fault = budget_take_upload(ex->sandbox, size, head->has_length ? head->length : 0);
    return fault;
}

/* Asks the sandbox's present policy, and gets the credentials that it grants. */
static struct fault authorise(struct exchange *ex, struct credentials *credentials)
{
    const struct worker *worker = ex->sandbox->worker;
    const struct request *request = &ex->route.request;
    bool is_new = ex->policy_serial == 0;
    ex->has_narrowed = false;
    struct verdict verdict = judge_request(ex->sandbox->policy, request);
    exchange_adopt(ex, &verdict);
    if (verdict.fault.reason)
        return verdict.fault;
    if (!worker_can_audit(worker))
        return fault_of(
            REASON_AUDIT_UNAVAILABLE,
            "The gateway cannot write its audit log, so it sends nothing. Try again later.");

    struct fault fault = is_new ? caps_admit_request(ex->sandbox) : (struct fault){0};
    if (!fault.reason && verdict.binding)
        fault = exchange_check_secrets(ex, verdict.binding->secret, verdict.binding->certificate);
    if (!fault.reason && is_new && !destination_is_internal(&request->destination))
        fault = take_budgets(ex);
    return fault.reason ? fault : exchange_get_credentials(ex, credentials);
}

static void send_body(struct exchange *ex, struct slice bytes)
{
    if (ex->chunks)
        exchange_send_chunks(ex, bytes);
    else
        stream_send_body(&ex->upstream, bytes);
}

static void send_end(struct exchange *ex)
{
    struct fault fault = exchange_end_chunks(ex);
    if (fault.reason)
        exchange_finish(ex, fault);
    rewrite_request_fields(&ex->upload.trailers, ex->route.policy, &ex->verdict);
    stream_send_end(&ex->upstream, &ex->upload.trailers);
}

/* The copy that has the credential is wiped here. An AWS signature stays with the exchange. */
static void send_head(struct exchange *ex, const struct credentials *credentials)
{
    const struct token *token = credentials->token;
    struct arena arena = {0};
    struct head head =
        rewrite_request(&ex->head, &ex->route.request, ex->route.policy, &ex->verdict,
                        token ? guarded_view(&token->value) : S(""), &arena);
    if (ex->screen)
        screen_prepare_request(&head.fields, &arena);
    exchange_drop_signer(ex);
    if (token && ex->verdict.binding->kind == SLOT_SIGV4)
        exchange_sign(ex, &head, credentials);
    stream_send_head(&ex->upstream, &head);
    arena_wipe(&arena);
}

/* Sends all that there is so far. The upstream stream has just been joined; `joined` is NULL if it
 * is the gateway's own. */
static void send_request(struct exchange *ex, const struct joined *joined,
                         const struct credentials *credentials)
{
    if (joined) {
        ex->reach = *joined->reach;
        ex->has_reach = true;
    }
    ex->sends++;
    ex->must_dial = false;
    exchange_note_credentials(ex, credentials);

    send_head(ex, credentials);
    upload_start(&ex->upload);
    send_body(ex, buffer_view(&ex->upload.kept));
    if (!joined || !joined->multiplexes || ex->upload.received > UPLOAD_KEPT_MAX)
        upload_drop_copy(&ex->upload);
    if (ex->upload.has_ended)
        send_end(ex);
    exchange_recharge(ex);
}

static void on_claim_done(struct claim *claim, const struct dialled *dialled);

static struct fault admit_dial(const struct route *route)
{
    return caps_take_dial(CONTAINER_OF(route, struct exchange, route)->sandbox);
}

static void claim_connection(struct exchange *ex, const struct token *certificate)
{
    if (certificate) {
        guarded_set(&ex->certificate, guarded_view(&certificate->value));
        struct cursor parts = cursor_over(guarded_view(&ex->certificate));
        ex->route.certificate.certificate = cursor_blob(&parts, 2);
        ex->route.certificate.key = cursor_blob(&parts, 2);
    }
    ex->route.admit_dial = admit_dial;
    pool_claim(&ex->sandbox->pool, &ex->claim, &ex->route, on_claim_done);
}

static void find_connection(struct exchange *ex, const struct credentials *credentials)
{
    struct joined joined;
    ex->was_reused = true;
    if (destination_is_internal(&ex->route.request.destination)) {
        stream_join(service_open(&ex->sandbox->worker->loop, internal_answer, ex->sandbox),
                    &ex->upstream);
        send_request(ex, NULL, credentials);
    } else if (!ex->must_dial &&
               pool_join(&ex->sandbox->pool, &ex->route, &ex->upstream, &joined)) {
        send_request(ex, &joined, credentials);
    } else {
        claim_connection(ex, credentials->certificate);
    }
}

/* Every way upstream leads through here, so the policy is asked just before anything is sent,
 * however long a dial or a token took. `dialled` is a new connection for this exchange, or NULL. */
static void forward(struct exchange *ex, const struct dialled *dialled)
{
    struct pool *pool = &ex->sandbox->pool;
    struct credentials credentials = {0};
    struct fault fault = dialled && !dialled->conn ? dialled->fault : authorise(ex, &credentials);
    if (dialled && !fault.reason && !reach_is_permitted(&dialled->reach, pool->dialler, &ex->route))
        fault = fault_of(REASON_ADDRESS_FORBIDDEN,
                         "This host's address ceased to be allowed while it was being dialled.");

    uint64_t shown = ex->route.certificate_serial;
    ex->route.certificate_serial = credentials.certificate ? credentials.certificate->serial : 0;
    guarded_wipe(&ex->certificate);
    bool may_go = !fault.reason && !exchange_is_waiting(ex);
    if (may_go && dialled && shown == ex->route.certificate_serial) {
        struct joined joined = pool_join_new(pool, &ex->route, dialled, &ex->upstream);
        ex->was_reused = false;
        send_request(ex, &joined, &credentials);
        return;
    }

    conn_close(dialled ? dialled->conn : NULL, CONN_CLOSE);
    if (fault.reason)
        exchange_finish(ex, fault);
    else if (may_go)
        find_connection(ex, &credentials);
}

void exchange_forward(struct exchange *ex)
{
    forward(ex, NULL);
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

bool exchange_retry(struct exchange *ex, struct fault fault)
{
    /* The origin may have been closing an idle connection at the very moment that it was reused. */
    bool may_replay =
        fault.is_unanswered && ex->was_reused && !ex->has_replayed && is_replayable(&ex->head);
    if (!(fault.is_unprocessed || may_replay) || ex->sends == SENDS_MAX || ex->is_spared ||
        !upload_rewind(&ex->upload))
        return false;

    if (!fault.is_unprocessed)
        ex->has_replayed = ex->must_dial = true;
    forward(ex, NULL);
    return true;
}

static void on_request_head(struct stream *stream, struct head *head)
{
    struct exchange *ex = from_guest(stream);
    ex->head = head_copy(head, &ex->arena);

    struct fault fault = admit_request(ex->arrival, &ex->head, &ex->route.request, &ex->arena);
    exchange_recharge(ex);
    if (fault.reason) {
        exchange_finish(ex, fault);
        return;
    }
    exchange_start_clocks(ex);
    forward(ex, NULL);
}

/* Ends the exchange unless the guest may send `len` more bytes. */
static bool may_send(struct exchange *ex, size_t len)
{
    struct fault fault = {0};
    if (len && ex->is_spared)
        fault = fault_of(REASON_REVOKED, "The sandbox has dropped to a narrower policy, which lets "
                                         "it finish reading from this host, but send no more.");
    else if (len && !destination_is_internal(&ex->route.request.destination))
        fault = budget_take_upload(ex->sandbox, len, 0);
    if (fault.reason)
        exchange_finish(ex, fault);
    return !fault.reason;
}

static void on_request_body(struct stream *stream, struct slice bytes)
{
    struct exchange *ex = from_guest(stream);
    if (!may_send(ex, bytes.len))
        return;
    exchange_note_progress(ex);
    upload_add(&ex->upload, bytes);
    struct fault fault = ex->is_gathering ? exchange_gather(ex) : (struct fault){0};
    if (fault.reason)
        exchange_finish(ex, fault);
    else if (ex->upload.is_sending)
        send_body(ex, bytes);
    exchange_recharge(ex);
}

static void on_request_end(struct stream *stream, struct fields *trailers)
{
    struct exchange *ex = from_guest(stream);
    if (!may_send(ex, size_of_fields(trailers)))
        return;
    ex->upload.has_ended = true;
    ex->upload.trailers = fields_copy(trailers, &ex->arena);
    exchange_recharge(ex);
    if (ex->upload.is_sending) {
        send_end(ex);
    } else if (ex->is_gathering) {
        ex->is_gathering = false;
        forward(ex, NULL);
    }
    if (!stream_is_joined(&ex->guest))
        exchange_finish(ex, (struct fault){0});
}

static void on_reply_consumed(struct stream *stream, size_t len)
{
    exchange_note_progress(from_guest(stream));
    exchange_note_reply_consumed(from_guest(stream), len);
}

static void on_guest_abort(struct stream *stream, struct fault fault)
{
    struct exchange *ex = from_guest(stream);
    if (!fault.reason && !fault.detail && !ex->guest.has_ended)
        fault.detail = "The guest's connection ended before the reply did.";
    exchange_finish(ex, exchange_blame(ex, fault));
}

const struct stream_ops exchange_guest_ops = {on_request_head, on_request_body, on_request_end,
                                              on_reply_consumed, on_guest_abort};
