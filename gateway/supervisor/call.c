#include "supervisor/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "http/server.h"
#include "rules/json.h"

#define BODY_SIZE_MAX (1 * MIB)

static struct call *call_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct call, stream);
}

static void reap(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, reap);
    json_decref(call->answer);
    buffer_free(&call->body);
    arena_free(&call->arena);
    free(call);
}

/* A change that has begun is seen through, and retires the call again when it is done. */
void call_retire(struct call *call)
{
    job_cancel(&call->job);
    follower_close(call->follower);
    call->follower = NULL;
    node_remove(&call->in_streams);
    deadline_clear(&call->body_due);
    stream_abort(&call->stream, (struct fault){0});
    if (call->supervisor->jobs.running != &call->job)
        task_defer(&call->supervisor->loop, &call->reap, reap);
}

void call_succeed(struct call *call, unsigned status, json_t *answer)
{
    json_decref(call->answer);
    call->status = status;
    call->answer = answer;
}

bool call_object(struct call *call, unsigned status, enum reason reason,
                 struct objection *objection)
{
    struct slice field = slice_of(objection->field);
    call->record.reason = reason ? reason : REASON_MALFORMED_REQUEST;
    call->record.detail = arena_copy(&call->arena, slice_of(objection->error.text));
    call->record.is_widening = false;
    call_succeed(call, status,
                 json_pack("{s:s, s:i, s:s*, s:o, s:o*, s:o*}", "title", status_phrase(status).data,
                           "status", (int)status, "reason", reason_info(reason)->code, "detail",
                           json_from_text(call->record.detail), "field",
                           field.len ? json_from_text(field) : NULL, "diff", objection->diff));
    objection->diff = NULL;
    return false;
}

bool call_refuse(struct call *call, unsigned status, enum reason reason, const char *format, ...)
{
    struct objection objection = {0};
    va_list args;
    va_start(args, format);
    vsnprintf(objection.error.text, sizeof objection.error.text, format, args);
    va_end(args);
    return call_object(call, status, reason, &objection);
}

void call_add_field(struct call *call, struct slice name, const char *value)
{
    fields_add(&call->fields, &call->arena, (struct field){name, slice_of(value)});
}

json_t *call_read_json(struct call *call)
{
    json_error_t fault;
    const char *text = buffer_string(&call->body);
    json_t *json = json_loadb(text, buffer_len(&call->body),
                              JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &fault);
    if (json)
        return json;

    struct objection objection = {0};
    struct slice before = slice_first(buffer_view(&call->body), (size_t)fault.position);
    objection_set(&objection, json_field_at_end(before, &call->arena),
                  "the body is not valid JSON at line %d, column %d: %s", fault.line, fault.column,
                  fault.text);
    call_object(call, 400, REASON_NONE, &objection);
    return NULL;
}

void call_send(struct call *call, struct reply reply)
{
    for (size_t i = 0; i < call->fields.count; i++)
        fields_add(&reply.head.fields, &call->arena, call->fields.items[i]);
    reply_send(&reply, &call->head, &call->stream);
    call_retire(call);
}

static void send_answer(struct call *call)
{
    struct reply reply = {.head = {.status = call->status, .phrase = status_phrase(call->status)}};
    if (call->answer) {
        char *text = json_dumps(call->answer, JSON_COMPACT | JSON_ENSURE_ASCII);
        if (!text)
            abort(); /* out of memory; see alloc.h */
        reply =
            reply_make(&call->arena, call->status,
                       call->status < 400 ? S("application/json") : S("application/problem+json"),
                       slice_of(arena_printf(&call->arena, "%s\n", text)));
        free(text);
    }
    call_send(call, reply);
}

static void audit(struct call *call)
{
    const struct route_entry *route = call->target.route;
    struct slice id = call->target.sandbox_id;
    if (!call->record.action.len)
        call->record.action = slice_of(route->action);
    call->record.caller = slice_of(call->caller.name);
    call->record.sandbox_id = sandbox_id_is_valid(id) ? id : S("");
    supervisor_audit(call->supervisor, call->subject, &call->record);
}

static bool may_call(struct call *call)
{
    enum role role = control_role_of(call->supervisor, &call->caller);
    if (role == ROLE_NONE)
        return call_refuse(call, 403, REASON_CALLER_NOT_ALLOWED,
                           "%s is in neither control.admins nor control.readers",
                           call->caller.name);
    return role == ROLE_ADMIN || slice_equal(call->head.method, S("GET")) ||
           call_refuse(call, 403, REASON_CALLER_NOT_ALLOWED, "%s may only read", call->caller.name);
}

/* A reload may have come first in the queue, so the caller is checked once more. */
static void run(struct supervisor *supervisor, struct job *job)
{
    struct call *call = CONTAINER_OF(job, struct call, job);
    call->subject = registry_find(&supervisor->registry, call->target.sandbox_id);
    if (may_call(call))
        call->target.route->handle(call);
    audit(call);
}

static void done(struct supervisor *supervisor, struct job *job)
{
    (void)supervisor;
    struct call *call = CONTAINER_OF(job, struct call, job);
    if (call->status < 400 && call->target.route->conclude)
        call->target.route->conclude(call);
    send_answer(call);
}

/* For a call that is refused before its turn. An attempt at a change is recorded. */
static void send_early_refusal(struct call *call)
{
    if (call->target.route && call->target.route->action)
        audit(call);
    send_answer(call);
}

static void refuse_size(struct call *call, struct slice so_far)
{
    struct objection objection = {0};
    objection_set(&objection, json_field_at_end(so_far, &call->arena), "a body has at most 1 MiB");
    call_object(call, 413, REASON_NONE, &objection);
    send_early_refusal(call);
}

static void on_body_overdue(struct deadline *deadline)
{
    struct call *call = CONTAINER_OF(deadline, struct call, body_due);
    call_refuse(call, 408, REASON_NONE, "the body did not arrive within 10 seconds");
    send_early_refusal(call);
}

static void on_head(struct stream *stream, struct head *head)
{
    struct call *call = call_of(stream);
    call->head = head_copy(head, &call->arena);
    bool is_routed = routes_resolve(call);
    if (!may_call(call) || !is_routed) {
        send_early_refusal(call);
        return;
    }

    const struct field *expect = fields_find(&head->fields, S("expect"));
    bool awaits_leave =
        head->has_body && expect && list_has_token(expect->value, S("100-continue"));
    if (head->has_length && head->length > BODY_SIZE_MAX && awaits_leave) {
        refuse_size(call, S(""));
        return;
    }
    deadline_set(&call->supervisor->loop, &call->body_due, HEAD_TIMEOUT_MS, on_body_overdue);
    if (awaits_leave)
        stream_send_head(stream, &(struct head){.status = 100, .phrase = status_phrase(100)});
}

static void on_body(struct stream *stream, struct slice bytes)
{
    struct call *call = call_of(stream);
    buffer_add(&call->body, bytes);
    stream_send_consumed(stream, bytes.len);
    if (buffer_len(&call->body) > BODY_SIZE_MAX)
        refuse_size(call, slice_first(buffer_view(&call->body), BODY_SIZE_MAX));
}

static void on_end(struct stream *stream, struct fields *trailers)
{
    (void)trailers;
    struct call *call = call_of(stream);
    const struct route_entry *route = call->target.route;
    deadline_clear(&call->body_due);
    if (route->action) {
        call->job.reads_file = route->reads_file;
        jobs_add(call->supervisor, &call->job);
        return;
    }
    call->subject = registry_find(&call->supervisor->registry, call->target.sandbox_id);
    route->handle(call);
    if (call->status)
        send_answer(call);
}

static void on_consumed(struct stream *stream, size_t len)
{
    if (call_of(stream)->follower)
        follower_consumed(call_of(stream)->follower, len);
}

static void on_abort(struct stream *stream, struct fault fault)
{
    (void)fault;
    call_retire(call_of(stream));
}

struct stream *call_open(struct supervisor *supervisor, const struct caller *caller,
                         struct conn *conn)
{
    static const struct stream_ops ops = {on_head, on_body, on_end, on_consumed, on_abort};
    struct call *call = NEW(struct call);
    call->supervisor = supervisor;
    call->caller = *caller;
    call->conn = conn;
    call->stream.ops = &ops;
    call->job = (struct job){.run = run, .done = done};
    return &call->stream;
}
