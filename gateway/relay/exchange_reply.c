/* The reply's way down. Under `narrow_to` it is held until the sandbox has narrowed. */
#include <stdlib.h>

#include "base/alloc.h"
#include "relay/exchange_parts.h"
#include "relay/rewrite.h"

/* Nothing of it is consumed, so the stream's window bounds the body. */
struct held_reply {
    bool has_head, has_ended, is_aborted;
    struct head head;
    struct buffer body;
    struct fields trailers;
};

static struct exchange *from_upstream(struct stream *stream)
{
    return CONTAINER_OF(stream, struct exchange, upstream);
}

static bool owes_narrowing(const struct exchange *ex)
{
    return ex->verdict.narrow_to.len && !ex->has_narrowed;
}

/* The narrower policy may allow this host outright, so while other workers could still have the
 * wider one, every reply waits. */
static bool must_wait(const struct exchange *ex)
{
    return ex->held || owes_narrowing(ex) || ex->sandbox->is_narrowing;
}

/* Where to put what has come, or NULL if it can go to the guest. */
static struct held_reply *hold(struct exchange *ex)
{
    if (!must_wait(ex))
        return NULL;
    if (owes_narrowing(ex))
        sandbox_ask_to_narrow(ex->sandbox, ex->verdict.narrow_to);
    if (!ex->held)
        ex->held = NEW(struct held_reply);
    return ex->held;
}

void exchange_drop_held_reply(struct exchange *ex)
{
    if (ex->held)
        buffer_free(&ex->held->body);
    free(ex->held);
    ex->held = NULL;
}

static void pass_head(struct exchange *ex, struct head *head)
{
    if (head->status >= 200 || head->is_websocket)
        ex->record.status = head->status;
    rewrite_reply_fields(&head->fields);
    stream_send_head(&ex->guest, head);
}

static void pass_body(struct exchange *ex, struct slice bytes)
{
    ex->record.bytes_down += bytes.len;
    stream_send_body(&ex->guest, bytes);
}

static void pass_end(struct exchange *ex, struct fields *trailers)
{
    rewrite_reply_fields(trailers);
    stream_send_end(&ex->guest, trailers);
    if (!stream_is_joined(&ex->guest))
        exchange_finish(ex, (struct fault){0});
}

void exchange_release_reply(struct exchange *ex)
{
    struct held_reply *held = ex->held;
    if (held && owes_narrowing(ex)) {
        sandbox_ask_to_narrow(ex->sandbox, ex->verdict.narrow_to); /* the answer was to another */
    } else if (held) {
        if (held->has_head)
            pass_head(ex, &held->head);
        pass_body(ex, buffer_view(&held->body));
        if (held->has_ended)
            pass_end(ex, &held->trailers);
        if (held->is_aborted)
            exchange_finish(ex, (struct fault){0});
        exchange_drop_held_reply(ex);
    }
}

void exchange_withhold_reply(struct exchange *ex)
{
    if (ex->held && owes_narrowing(ex))
        exchange_finish(ex, fault_of(REASON_STATE_UNAVAILABLE,
                                     "Reading this must narrow the sandbox's policy, and the "
                                     "gateway cannot record that. The reply is withheld."));
    else
        exchange_release_reply(ex);
}

/* An origin that ignores the offer answers a plain GET, and the policy may have withheld that. */
static bool accept_declined_upgrade(struct exchange *ex)
{
    ex->route.request.is_websocket = false;
    struct verdict plain = judge_request(ex->route.policy, &ex->route.request);
    if (plain.fault.reason)
        exchange_finish(
            ex, fault_of(REASON_METHOD_NOT_ALLOWED,
                         "The origin did not agree to a WebSocket. Its reply is withheld, since "
                         "this sandbox's policy does not allow a plain GET here."));
    return !plain.fault.reason;
}

static void on_head(struct stream *stream, struct head *head)
{
    struct exchange *ex = from_upstream(stream);
    exchange_note_progress(ex);
    upload_drop_copy(&ex->upload);
    if (ex->head.is_websocket && head->status >= 200 && !accept_declined_upgrade(ex))
        return;

    /* The guest may be waiting for leave to send, which need hold no word of the origin's. */
    if (head->status < 200 && !head->is_websocket && must_wait(ex)) {
        if (head->status == 100)
            pass_head(ex, &(struct head){.status = 100, .phrase = status_phrase(100)});
        return;
    }
    struct held_reply *held = hold(ex);
    if (held) {
        held->head = head_copy(head, &ex->arena);
        held->has_head = true;
    } else {
        pass_head(ex, head);
    }
}

static void on_body(struct stream *stream, struct slice bytes)
{
    struct exchange *ex = from_upstream(stream);
    exchange_note_progress(ex);
    struct held_reply *held = hold(ex);
    if (held)
        buffer_add(&held->body, bytes);
    else
        pass_body(ex, bytes);
}

static void on_end(struct stream *stream, struct fields *trailers)
{
    struct exchange *ex = from_upstream(stream);
    struct held_reply *held = hold(ex);
    if (held) {
        held->trailers = fields_copy(trailers, &ex->arena);
        held->has_ended = true;
    } else {
        pass_end(ex, trailers);
    }
}

static void on_consumed(struct stream *stream, size_t len)
{
    struct exchange *ex = from_upstream(stream);
    exchange_note_progress(ex);
    stream_send_consumed(&ex->guest, upload_credit(&ex->upload, len));
}

/* An origin that has answered in full may leave the rest of the request unread. */
static void on_abort(struct stream *stream, struct fault fault)
{
    struct exchange *ex = from_upstream(stream);
    if (ex->held && ex->held->has_ended)
        ex->held->is_aborted = true;
    else if (!exchange_retry(ex, fault))
        exchange_finish(ex, ex->guest.has_ended ? (struct fault){0} : fault);
}

const struct stream_ops exchange_upstream_ops = {on_head, on_body, on_end, on_consumed, on_abort};
