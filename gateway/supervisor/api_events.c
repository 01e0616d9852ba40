/* GET /v1/events: the audit log's own lines, as they are written. */
#include "supervisor/api.h"

static void on_lines(void *owner, struct slice lines)
{
    stream_send_body(&((struct call *)owner)->stream, lines);
}

/* A stream with a gap ends without its last chunk, so that no reader takes it for whole. */
static void on_end(void *owner, bool is_complete)
{
    struct call *call = owner;
    if (is_complete)
        stream_send_end(&call->stream, &(struct fields){0});
    call_retire(call);
}

void api_get_events(struct call *call)
{
    static const struct follow_events events = {on_lines, on_end};
    static const struct {
        unsigned status;
        const char *detail;
    } refusals[] = {
        [FOLLOW_GONE] = {410, "records after that one have been deleted; after=0 gives the rest"},
        [FOLLOW_AHEAD] = {400, "\"after\" is past the last record"},
        [FOLLOW_UNREADABLE] = {503, "the audit log is not a file that can be read back"},
    };

    struct supervisor *supervisor = call->supervisor;
    const struct target *target = &call->target;
    struct follow_request request = {target->only_sandbox,
                                     target->has_after ? target->after : supervisor->audit.seq,
                                     target->follows};
    enum follow_refusal why = FOLLOW_UNREADABLE;
    call->follower = follower_open(&supervisor->audit, &request, &events, call, &why);
    if (!call->follower) {
        call_refuse(call, refusals[why].status, REASON_NONE, "%s", refusals[why].detail);
        return;
    }
    list_append(&supervisor->control.streams, &call->in_streams);

    struct reply reply = reply_make(&call->arena, 200, S("application/x-ndjson"), S(""));
    reply.head.has_length = false;
    stream_send_head(&call->stream, &reply.head);
}
