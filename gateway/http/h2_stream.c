/* One HTTP/2 stream's life: frames in, to the neutral stream, and its body out. */
#include <stdlib.h>

#include "base/alloc.h"
#include "http/h2_session.h"

#define STREAM_WINDOW_MAX (1 * MIB) /* the other end may be far away */
#define WINDOW_GROWTH_MAX (8 * MIB)

enum {
    FRAME_HEADER_SIZE = 9
};

static void recharge(struct h2_stream *stream)
{
    charge_set(&stream->charge, RESOURCE_MEMORY,
               sizeof *stream + arena_size(&stream->arena) + arena_size(&stream->kept) +
                   stream->body.capacity);
}

struct h2_stream *h2_stream_new(struct h2_session *session)
{
    struct h2_stream *stream = NEW(struct h2_stream);
    stream->stream.ops = session->role->stream_ops;
    stream->session = session;
    stream->window = session->role->stream_window;
    stream->opened_at = loop_now(session->loop);
    stream->frames_heard_before = session->frames_heard;
    list_append(&session->streams, &stream->in_session);
    session->stream_count++;
    charge_open(&stream->charge, session->charge.share);
    return stream;
}

static void reap(struct task *task)
{
    struct h2_stream *stream = CONTAINER_OF(task, struct h2_stream, reap);
    arena_free(&stream->arena);
    arena_free(&stream->kept);
    buffer_free(&stream->body);
    charge_close(&stream->charge);
    free(stream);
}

void h2_stream_release(struct h2_stream *stream, uint32_t error_code)
{
    struct h2_session *session = stream->session;
    node_remove(&stream->in_session);
    session->stream_count--;
    if (session->reading == stream)
        session->reading = NULL;
    session->queued -= buffer_len(&stream->body);
    session->window_growth -= stream->window - session->role->stream_window;
    deadline_clear(&stream->holding);
    deadline_clear(&stream->lingering);
    task_defer(session->loop, &stream->reap, reap);
    session->role->on_stream_closed(stream, error_code);
}

void h2_stream_reset(struct h2_stream *stream, uint32_t error_code)
{
    nghttp2_submit_rst_stream(stream->session->nghttp2, NGHTTP2_FLAG_NONE, stream->id, error_code);
    h2_session_flush(stream->session);
}

void h2_stream_resume(struct h2_stream *stream)
{
    if (stream->is_waiting_for_body)
        nghttp2_session_resume_data(stream->session->nghttp2, stream->id);
    stream->is_waiting_for_body = false;
    recharge(stream);
    h2_session_flush(stream->session);
}

void h2_stream_write_body(struct stream *self, struct slice bytes)
{
    h2_stream_of(self)->session->queued += bytes.len;
    buffer_add(&h2_stream_of(self)->body, bytes);
    h2_stream_resume(h2_stream_of(self));
}

void h2_stream_write_end(struct stream *self, struct fields *trailers)
{
    struct h2_stream *stream = h2_stream_of(self);
    stream->trailers = fields_copy(trailers, &stream->kept);
    stream->has_written_end = true;
    h2_stream_resume(stream);
}

void h2_stream_on_consumed(struct stream *self, size_t len)
{
    struct h2_stream *stream = h2_stream_of(self);
    struct h2_session *session = stream->session;
    nghttp2_session_consume_stream(session->nghttp2, stream->id, len);

    /* A window is memory that may have to be held, so it doubles only as it proves useful. */
    stream->consumed += len;
    if (stream->consumed >= stream->window && stream->window < STREAM_WINDOW_MAX &&
        session->window_growth + stream->window <= WINDOW_GROWTH_MAX) {
        session->window_growth += stream->window;
        stream->window *= 2;
        nghttp2_session_set_local_window_size(session->nghttp2, NGHTTP2_FLAG_NONE, stream->id,
                                              (int32_t)stream->window);
    }
    h2_session_flush(session);
}

/* Says how long the next DATA frame is; on_send_data() then writes it straight from the queue. */
// NOLINTNEXTLINE(readability-non-const-parameter): nghttp2 fixes the signature
static nghttp2_ssize on_read_data(nghttp2_session *nghttp2, int32_t id, uint8_t *unused,
                                  size_t room, uint32_t *flags, nghttp2_data_source *source,
                                  void *session)
{
    (void)unused, (void)session;
    struct h2_stream *stream = source->ptr;
    size_t len = size_min(room, buffer_len(&stream->body));
    bool is_last = stream->has_written_end && len == buffer_len(&stream->body);

    if (len == 0 && !is_last) {
        stream->is_waiting_for_body = true;
        return stream->must_reset ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE : NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY | (is_last ? NGHTTP2_DATA_FLAG_EOF : 0);
    if (is_last && stream->trailers.count) {
        struct h2_block block = h2_block_make(NULL, &stream->trailers, &stream->kept);
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (nghttp2_submit_trailer(nghttp2, id, block.items, block.count) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (nghttp2_ssize)len;
}

nghttp2_data_provider2 h2_stream_provider(struct h2_stream *stream)
{
    return (nghttp2_data_provider2){.source.ptr = stream, .read_callback = on_read_data};
}

static int on_send_data(nghttp2_session *nghttp2, nghttp2_frame *frame, const uint8_t *header,
                        size_t len, nghttp2_data_source *source, void *context)
{
    (void)nghttp2, (void)frame;
    struct h2_session *session = context;
    struct h2_stream *stream = source->ptr;
    conn_write(session->conn, slice_make(header, FRAME_HEADER_SIZE));
    conn_write(session->conn, slice_first(buffer_view(&stream->body), len));
    buffer_drop(&stream->body, len);
    session->queued -= len;
    if (buffer_len(&stream->body) == 0)
        buffer_free(&stream->body);
    recharge(stream);

    h2_session_note_progress(session);
    stream_send_consumed(&stream->stream, len);
    return h2_session_has_room(session) ? 0 : NGHTTP2_ERR_PAUSE;
}

static struct h2_stream *find(nghttp2_session *nghttp2, int32_t id)
{
    return nghttp2_session_get_stream_user_data(nghttp2, id);
}

static int on_begin_headers(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context)
{
    struct h2_session *session = context;
    if (session->role->is_server)
        h2_session_expect_head(session);
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST) {
        session->reading = find(nghttp2, frame->hd.stream_id);
        return 0;
    }
    session->reading = h2_stream_new(session);
    session->reading->id = frame->hd.stream_id;
    return nghttp2_session_set_stream_user_data(nghttp2, frame->hd.stream_id, session->reading);
}

static int on_header(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                     void *context)
{
    (void)nghttp2;
    struct h2_session *session = context;
    struct h2_stream *stream = session->reading;
    assert(!stream || stream->id == frame->hd.stream_id);
    session->unfolded += name_len + value_len;
    int result = session->unfolded > H2_UNFOLDED_MAX ? NGHTTP2_ERR_PAUSE : 0;
    if (!stream)
        return result;
    const struct arena_block *newest = stream->arena.blocks;
    h2_block_take_field(stream, slice_make(name, name_len),
                        slice_trim(slice_make(value, value_len)), flags & NGHTTP2_NV_FLAG_NO_INDEX);
    if (stream->arena.blocks != newest)
        recharge(stream);
    return result;
}

/* Left to itself, nghttp2 would drop the field and let the message through. */
static int on_invalid_header(nghttp2_session *nghttp2, const nghttp2_frame *frame,
                             nghttp2_rcbuf *name, nghttp2_rcbuf *value, uint8_t flags,
                             void *context)
{
    (void)nghttp2, (void)frame, (void)name, (void)value, (void)flags, (void)context;
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_data_chunk(nghttp2_session *nghttp2, uint8_t flags, int32_t id, const uint8_t *bytes,
                         size_t len, void *context)
{
    (void)flags;
    struct h2_session *session = context;
    struct h2_stream *stream = find(nghttp2, id);
    h2_session_note_progress(session);
    if (stream && stream->is_head_held)
        session->role->release_head(stream, true);
    if (stream && stream_is_joined(&stream->stream))
        stream_send_body(&stream->stream, slice_make(bytes, len));
    else if (stream && session->role->on_unread_body)
        session->role->on_unread_body(stream);
    return nghttp2_session_consume_connection(nghttp2, len);
}

static int on_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context)
{
    struct h2_session *session = context;
    struct h2_stream *stream = find(nghttp2, frame->hd.stream_id);
    bool is_block = frame->hd.type == NGHTTP2_HEADERS;
    deadline_clear(&session->head_due);
    if (!stream || (!is_block && frame->hd.type != NGHTTP2_DATA))
        return 0;

    bool has_ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    bool is_trailers = is_block && stream->has_final_head;
    if (is_block && !h2_block_finish(stream)) {
        session->role->on_offence(session, stream, fault_head_too_large());
        stream->has_final_head = true;
    } else if (is_block && !is_trailers) {
        h2_session_note_progress(session);
        session->role->on_head(stream, has_ended);
    }
    if (has_ended && stream->is_head_held)
        session->role->release_head(stream, false);
    if (has_ended)
        stream_send_end(&stream->stream, is_trailers ? &stream->head.fields : &(struct fields){0});
    if (is_block)
        h2_block_forget(stream);
    recharge(stream);
    return 0;
}

static int on_invalid_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, int error,
                            void *context)
{
    struct h2_session *session = context;
    struct h2_stream *stream = find(nghttp2, frame->hd.stream_id);
    deadline_clear(&session->head_due);
    if (!stream || (error != NGHTTP2_ERR_HTTP_HEADER && error != NGHTTP2_ERR_HTTP_MESSAGING))
        return 0;

    /* Ending its body short is how curl gives up an upload that the origin has declined. */
    if (session->role->is_server && stream->has_written_head && frame->hd.type == NGHTTP2_DATA)
        stream_abort(&stream->stream, (struct fault){0});
    else
        session->role->on_offence(
            session, stream,
            fault_of(REASON_MALFORMED_REQUEST, "This is not a well-formed HTTP/2 message."));
    return 0;
}

static int on_stream_close(nghttp2_session *nghttp2, int32_t id, uint32_t error_code, void *context)
{
    (void)context;
    struct h2_stream *stream = find(nghttp2, id);
    nghttp2_session_set_stream_user_data(nghttp2, id, NULL);
    if (stream)
        h2_stream_release(stream, error_code);
    return 0;
}

void h2_stream_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_send_data_callback(callbacks, on_send_data);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_invalid_header_callback2(callbacks, on_invalid_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data_chunk);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
}
