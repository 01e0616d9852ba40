#include "http/reply.h"

#include "base/encode.h"

struct reply reply_make(struct arena *arena, unsigned status, struct slice content_type,
                        struct slice body)
{
    struct reply reply = {
        .head = {.status = status,
                 .phrase = status_phrase(status),
                 .has_body = true,
                 .has_length = true,
                 .length = body.len},
        .body = body,
    };
    fields_add(&reply.head.fields, arena, (struct field){S("Content-Type"), content_type});
    fields_add(&reply.head.fields, arena, (struct field){S("Cache-Control"), S("no-store")});
    return reply;
}

struct reply reply_problem(struct arena *arena, unsigned status, const char *reason,
                           const char *detail)
{
    struct buffer json = {0};
    buffer_printf(&json, "{\"title\":\"%s\",\"status\":%u,", status_phrase(status).data, status);
    if (reason)
        buffer_printf(&json, "\"reason\":\"%s\",", reason);
    buffer_add(&json, S("\"detail\":"));
    encode_json_string(&json, slice_of(detail));
    buffer_add(&json, S("}\n"));

    struct slice body = arena_copy(arena, buffer_view(&json));
    buffer_free(&json);
    return reply_make(arena, status, S("application/problem+json"), body);
}

struct reply reply_refusal(struct arena *arena, struct fault fault)
{
    const struct reason_info *info = reason_info(fault.reason);
    struct reply reply = reply_problem(arena, fault_status(fault), info->code, fault.detail);
    fields_add(&reply.head.fields, arena,
               (struct field){S("Proxy-Status"),
                              slice_of(arena_printf(arena, "postern; error=%s; details=\"%s\"",
                                                    info->proxy_error, info->code))});
    if (fault.is_temporary)
        fields_add(&reply.head.fields, arena, (struct field){S("Retry-After"), S("1")});
    return reply;
}

void reply_send(struct reply *reply, const struct head *request, struct stream *stream)
{
    reply->head.has_body &= !slice_equal(request->method, S("HEAD"));
    stream_send_head(stream, &reply->head);
    stream_send_body(stream, reply->head.has_body ? reply->body : S(""));
    stream_send_end(stream, &(struct fields){0});
}
