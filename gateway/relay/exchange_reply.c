/* The reply's way down, past the screen if its host has one. It is held while the sandbox narrows,
 * and while it decodes to more than the guest has room for. */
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
    struct exchange *ex;
    struct task resume;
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

static struct held_reply *make_room(struct exchange *ex)
{
    if (!ex->held) {
        ex->held = NEW(struct held_reply);
        ex->held->ex = ex;
    }
    return ex->held;
}

/* Where to put what has come, or NULL if it can go to the guest. */
static struct held_reply *hold(struct exchange *ex)
{
    if (!must_wait(ex))
        return NULL;
    if (owes_narrowing(ex))
        sandbox_ask_to_narrow(ex->sandbox, ex->verdict.narrow_to);
    return make_room(ex);
}

static void drop_held(struct exchange *ex)
{
    if (ex->held) {
        task_cancel(&ex->held->resume);
        buffer_free(&ex->held->body);
    }
    free(ex->held);
    ex->held = NULL;
}

void exchange_drop_reply(struct exchange *ex)
{
    drop_held(ex);
    if (ex->screen)
        screen_free(ex->screen);
}

size_t exchange_reply_size(const struct exchange *ex)
{
    return (ex->held ? ex->held->body.capacity : 0) + (ex->screen ? screen_size(ex->screen) : 0);
}

static void emit(void *context, struct slice bytes)
{
    struct exchange *ex = context;
    ex->record.bytes_down += bytes.len;
    ex->unconsumed += bytes.len;
    stream_send_body(&ex->guest, bytes);
}

void exchange_add_screen(struct exchange *ex)
{
    ex->screen = ARENA_NEW(&ex->arena, struct screen, 1);
    ex->screen->emit = emit;
    ex->screen->context = ex;
}

/* A long reply may show a value that came into use after it began. */
static struct screen *screen_of(struct exchange *ex)
{
    if (ex->screen && ex->values_taken != ex->sandbox->worker->values_taken)
        exchange_seek_values(ex);
    return ex->screen;
}

/* What the screen holds back counts as consumed, or the rest of it might never come. */
static void credit_upstream(struct exchange *ex)
{
    size_t outstanding = ex->unconsumed + (ex->held ? buffer_len(&ex->held->body) : 0);
    size_t len = ex->uncredited - size_min(ex->uncredited, outstanding);
    ex->uncredited -= len;
    stream_send_consumed(&ex->upstream, len);
}

/* Ends the exchange if the screen has found fault. */
static bool passes(struct exchange *ex, struct fault fault)
{
    if (fault.reason)
        exchange_finish(ex, fault);
    return !fault.reason;
}

static void pass_head(struct exchange *ex, struct head *head)
{
    if (screen_of(ex) && !passes(ex, screen_head(ex->screen, head, &ex->arena)))
        return;
    if (head->status >= 200 || head->is_websocket)
        ex->record.status = head->status;
    rewrite_reply_fields(&head->fields);
    stream_send_head(&ex->guest, head);
}

/* Returns whether all of it has passed. If not, what is left of `*bytes` is to be offered again. */
static bool pass_body(struct exchange *ex, struct slice *bytes)
{
    if (!screen_of(ex)) {
        emit(ex, *bytes);
        *bytes = S("");
        return true;
    }
    size_t room = STREAM_WINDOW - size_min(ex->unconsumed, STREAM_WINDOW);
    return stream_is_joined(&ex->guest) && passes(ex, screen_body(ex->screen, bytes, room)) &&
           bytes->len == 0 && !screen_is_behind(ex->screen);
}

static void pass_end(struct exchange *ex, struct fields *trailers)
{
    if (screen_of(ex) && !passes(ex, screen_end(ex->screen)))
        return;
    if (ex->screen)
        screen_fields(ex->screen, trailers, &ex->arena);
    rewrite_reply_fields(trailers);
    stream_send_end(&ex->guest, trailers);
    if (!stream_is_joined(&ex->guest))
        exchange_finish(ex, (struct fault){0});
}

static void on_resume(struct task *task)
{
    struct exchange *ex = CONTAINER_OF(task, struct held_reply, resume)->ex;
    if (!node_is_listed(&ex->reap.node) && !ex->sandbox->is_narrowing)
        exchange_release_reply(ex);
}

static void resume_later(struct exchange *ex)
{
    if (ex->held && !ex->held->has_head && ex->screen && ex->unconsumed < STREAM_WINDOW &&
        !node_is_listed(&ex->reap.node))
        task_defer(&ex->sandbox->worker->loop, &ex->held->resume, on_resume);
}

void exchange_note_reply_consumed(struct exchange *ex, size_t len)
{
    ex->unconsumed -= size_min(ex->unconsumed, len);
    credit_upstream(ex);
    resume_later(ex);
    exchange_recharge(ex);
}

static void pass_held(struct exchange *ex, struct held_reply *held)
{
    if (held->has_head)
        pass_head(ex, &held->head);
    held->has_head = false;

    struct slice rest = buffer_view(&held->body);
    bool has_passed = pass_body(ex, &rest);
    buffer_drop(&held->body, buffer_len(&held->body) - rest.len);
    credit_upstream(ex);
    if (!has_passed) {
        resume_later(ex);
        return;
    }
    if (held->has_ended)
        pass_end(ex, &held->trailers);
    if (held->is_aborted)
        exchange_finish(ex, (struct fault){0});
    drop_held(ex);
}

void exchange_release_reply(struct exchange *ex)
{
    if (ex->held && owes_narrowing(ex))
        sandbox_ask_to_narrow(ex->sandbox, ex->verdict.narrow_to); /* the answer was to another */
    else if (ex->held)
        pass_held(ex, ex->held);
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
    if (head->status >= 200)
        exchange_release_gathered(ex);
    if (head->status == 401)
        exchange_reject_token(ex);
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
    exchange_recharge(ex);
}

static void on_body(struct stream *stream, struct slice bytes)
{
    struct exchange *ex = from_upstream(stream);
    exchange_note_progress(ex);
    size_t len = bytes.len;
    if (hold(ex) || !pass_body(ex, &bytes))
        buffer_add(&make_room(ex)->body, bytes);
    ex->uncredited += len;
    credit_upstream(ex);
    resume_later(ex);
    exchange_recharge(ex);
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
    stream_send_consumed(&ex->guest, upload_credit(&ex->upload, len, exchange_unsigned_len(ex)));
}

/* An origin that has answered in full may leave the rest of the request unread. */
static void on_abort(struct stream *stream, struct fault fault)
{
    struct exchange *ex = from_upstream(stream);
    if (ex->held && ex->held->has_ended)
        ex->held->is_aborted = true;
    else if (!exchange_retry(ex, fault))
        exchange_finish(ex, ex->guest.has_ended ? (struct fault){0} : exchange_blame(ex, fault));
}

const struct stream_ops exchange_upstream_ops = {on_head, on_body, on_end, on_consumed, on_abort};
