#include "base/alloc.h"
#include "http/h2_session.h"
#include "http/reply.h"
#include "http/server.h"

#define QUEUED_MAX (16 * MIB)

enum {
    EARLY_RESETS_BURST = 1000,
    HOLDING_MS = 250,
    LINGERING_MS = 1000,
    USEFUL_WINDOW_MIN = 16384 /* one frame */
};

struct h2_server {
    struct h2_session session;
    const struct server_events *events;
    void *owner;
    struct bucket early_resets;
};

static struct h2_server *server_of(struct h2_session *session)
{
    return CONTAINER_OF(session, struct h2_server, session);
}

static void write_head(struct stream *self, struct head *head)
{
    struct h2_stream *stream = h2_stream_of(self);
    nghttp2_session *nghttp2 = stream->session->nghttp2;
    struct arena arena = {0};
    struct h2_block block = h2_block_make(head, &head->fields, &arena);
    nghttp2_data_provider2 provider = h2_stream_provider(stream);

    stream->has_written_head = head->status >= 200;
    int result = head->status < 200
                     ? nghttp2_submit_headers(nghttp2, NGHTTP2_FLAG_NONE, stream->id, NULL,
                                              block.items, block.count, NULL)
                     : nghttp2_submit_response2(nghttp2, stream->id, block.items, block.count,
                                                head->has_body ? &provider : NULL);
    arena_free(&arena);
    if (result < 0)
        h2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    h2_session_flush(stream->session);
}

static void write_refusal(struct h2_stream *stream, struct fault fault)
{
    struct arena arena = {0};
    struct reply reply = reply_refusal(&arena, fault);
    reply.head.has_body = !stream->is_head_method;
    stream->was_refused = true;
    write_head(&stream->stream, &reply.head);
    h2_stream_write_body(&stream->stream, reply.body);
    h2_stream_write_end(&stream->stream, &(struct fields){0});
    arena_free(&arena);
}

static bool is_unwanted(struct h2_stream *stream)
{
    return !stream_is_joined(&stream->stream) && stream->has_sent_end &&
           nghttp2_session_get_stream_remote_close(stream->session->nghttp2, stream->id) == 0;
}

static void on_lingered(struct deadline *deadline)
{
    h2_stream_reset(CONTAINER_OF(deadline, struct h2_stream, lingering), NGHTTP2_NO_ERROR);
}

/* RFC 9113 section 8.1: once its reply is complete, a request that nobody reads can be called off.
 * Not at once, since curl loses a reply if it reads the reset along with it. */
static void stop_unwanted_request(struct h2_stream *stream)
{
    if (is_unwanted(stream) && !deadline_is_set(&stream->lingering))
        deadline_set(stream->session->loop, &stream->lingering, LINGERING_MS, on_lingered);
}

/* A body that fits its window may end by itself. A longer one would wait for ever. */
static void stop_stuck_request(struct h2_stream *stream)
{
    if (nghttp2_session_get_stream_local_window_size(stream->session->nghttp2, stream->id) <
        USEFUL_WINDOW_MIN)
        stop_unwanted_request(stream);
}

static void on_abort(struct stream *self, struct fault fault)
{
    struct h2_stream *stream = h2_stream_of(self);
    if (stream->has_written_end) {
        stop_unwanted_request(stream);
    } else if (stream->has_written_head) {
        stream->must_reset = true; /* after what did arrive */
        h2_stream_resume(stream);
    } else if (fault.reason) {
        write_refusal(stream, fault);
    } else {
        h2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    }
}

static void on_frame_sent(struct h2_stream *stream, const nghttp2_frame *frame)
{
    if (frame->hd.type == NGHTTP2_RST_STREAM &&
        frame->rst_stream.error_code == NGHTTP2_PROTOCOL_ERROR) {
        stream_abort(&stream->stream, fault_of(REASON_MALFORMED_REQUEST,
                                               "The body does not have its declared length."));
    } else if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
        stream->has_sent_end = true; /* nghttp2 notes it only after this call */
        stop_stuck_request(stream);
    }
}

static void open_stream(struct h2_session *session, struct stream *stream)
{
    struct h2_server *server = server_of(session);
    stream_join(stream, server->events->open_stream(server->owner));
}

static void release_head(struct h2_stream *stream, bool has_body)
{
    stream->is_head_held = false;
    deadline_clear(&stream->holding);
    stream->held.has_body = has_body;
    open_stream(stream->session, &stream->stream);
    stream_send_head(&stream->stream, &stream->held);
}

static void on_held_too_long(struct deadline *deadline)
{
    struct h2_stream *stream = CONTAINER_OF(deadline, struct h2_stream, holding);
    if (stream->is_head_held)
        release_head(stream, true);
}

static bool is_any_of(struct slice method, const char *methods)
{
    return list_has_token(slice_of(methods), method);
}

static void on_head(struct h2_stream *stream, bool has_ended)
{
    struct head *head = &stream->head;
    stream->has_final_head = true;
    stream->is_head_method = slice_equal(head->method, S("HEAD"));

    /* A reply can be complete, and its request no longer counted, while it still waits here. */
    if (stream->session->queued > QUEUED_MAX) {
        stream->session->role->on_offence(
            stream->session, stream,
            fault_of(REASON_LIMIT_EXCEEDED,
                     "This connection has 16 MiB of replies unread. Read or cancel them."));
        return;
    }

    /* Where the request names its place twice, it is put as an absolute URL, so that both are
     * judged. */
    struct slice authority = head->authority.len ? head->authority : stream->host;
    head->authority = stream->host.data ? stream->host : authority;
    if (!slice_equal(stream->scheme, S("https")) || !slice_equal(authority, head->authority))
        head->target =
            slice_of(arena_printf(&stream->arena, "%.*s://%.*s%.*s", SLICE_ARG(stream->scheme),
                                  SLICE_ARG(authority), SLICE_ARG(head->target)));

    head->has_body = !has_ended && (!head->has_length || head->length > 0);
    head->has_length |= has_ended && is_any_of(head->method, "POST,PUT,PATCH");
    if (head->has_body && !head->has_length && is_any_of(head->method, "GET,HEAD")) {
        /* Some clients end these with an empty frame, and that must not become a chunked body. */
        stream->held = head_copy(head, &stream->kept);
        stream->is_head_held = true;
        deadline_set(stream->session->loop, &stream->holding, HOLDING_MS, on_held_too_long);
        return;
    }
    open_stream(stream->session, &stream->stream);
    stream_send_head(&stream->stream, head);
}

static void on_offence(struct h2_session *session, struct h2_stream *stream, struct fault fault)
{
    struct stream unattached = {.ops = &(struct stream_ops){0}};
    struct stream *reporter = stream ? &stream->stream : &unattached;

    /* A request that is answered has its record. */
    if (stream && stream->has_written_end && !stream_is_joined(reporter) &&
        fault.reason == REASON_MALFORMED_REQUEST)
        return;
    if (!stream_is_joined(reporter))
        open_stream(session, reporter);
    stream_abort(reporter, fault);

    /* A malformed stream is reset by nghttp2. */
    if (stream)
        stream->is_head_held = false;
    if (stream && fault.reason == REASON_LIMIT_EXCEEDED) {
        on_abort(reporter, fault);
        h2_session_wind_down(session);
    }
}

static void on_stream_closed(struct h2_stream *stream, uint32_t error_code)
{
    (void)error_code;
    struct h2_session *session = stream->session;
    struct bucket *resets = &server_of(session)->early_resets;
    stream_abort(&stream->stream, (struct fault){0});

    /* A stream that ends before its reply has left cost us the work and the client nothing. */
    if (stream->has_sent_head)
        bucket_drain(resets, !stream->was_refused);
    else if (!h2_tolerate(session, resets, EARLY_RESETS_BURST))
        h2_session_expel(session, fault_of(REASON_LIMIT_EXCEEDED,
                                           "Too many streams were reset before their reply."));
}

static void on_closed(struct h2_session *session)
{
    server_of(session)->events->on_closed(server_of(session)->owner);
}

void h2_serve(struct conn *conn, const struct server_events *events, void *owner)
{
    static const struct stream_ops ops = {write_head, h2_stream_write_body, h2_stream_write_end,
                                          h2_stream_on_consumed, on_abort};
    static const struct h2_role role = {
        .is_server = true,
        .stream_window = 256 << 10,
        .stream_ops = &ops,
        .on_head = on_head,
        .release_head = release_head,
        .on_frame_sent = on_frame_sent,
        .on_unread_body = stop_stuck_request,
        .on_offence = on_offence,
        .on_stream_closed = on_stream_closed,
        .on_closed = on_closed,
    };

    struct h2_server *server = NEW(struct h2_server);
    server->events = events;
    server->owner = owner;
    h2_session_start(&server->session, &role, conn);
}
