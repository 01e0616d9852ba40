/* HTTP/2 for both ends, by nghttp2. Its checks of what a head means are off, so that a head which
 * contradicts itself is sent and seen. */
#include <nghttp2/nghttp2.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/list.h"
#include "verify/message.h"
#include "verify/net.h"

enum {
    STREAMS_MAX = 128
};

struct http2 {
    struct link *link;
    nghttp2_session *session;
    struct message *incoming; /* header blocks never interleave, so one is enough */

    /* A client's */
    int32_t stream;
    bool is_over, is_whole;

    /* A server's */
    message_handler *handler;
    void *context;
    struct list bodies;
    size_t request_count;
};

/* What is left to send of a reply. */
struct body {
    struct node node;
    struct buffer bytes;
};

static void body_free(struct body *body)
{
    node_remove(&body->node);
    buffer_wipe(&body->bytes);
    free(body);
}

static nghttp2_ssize on_body_wanted(nghttp2_session *session, int32_t stream, uint8_t *room,
                                    size_t size, uint32_t *flags, nghttp2_data_source *source,
                                    void *context)
{
    (void)session, (void)stream, (void)context;
    struct body *body = source->ptr;
    struct slice bytes = slice_first(buffer_view(&body->bytes), size);
    if (bytes.len)
        memcpy(room, bytes.data, bytes.len);
    buffer_drop(&body->bytes, bytes.len);
    if (!buffer_len(&body->bytes))
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (nghttp2_ssize)bytes.len;
}

static void list_fields(nghttp2_nv out[MESSAGE_FIELDS_MAX], const struct message *message)
{
    for (size_t i = 0; i < message->count; i++) {
        const struct header *field = &message->fields[i];
        out[i] = (nghttp2_nv){(uint8_t *)field->name.data, (uint8_t *)field->value.data,
                              field->name.len, field->value.len, NGHTTP2_NV_FLAG_NO_INDEX};
    }
}

static void answer(struct http2 *server, int32_t stream)
{
    struct message reply = {0};
    server->handler(server->context, server->incoming, &reply);
    server->link->deadline = net_now() + REQUEST_TIMEOUT_MS;
    server->request_count++;

    struct body *body = NEW(struct body);
    buffer_add(&body->bytes, buffer_view(&reply.body));
    list_append(&server->bodies, &body->node);
    nghttp2_session_set_stream_user_data(server->session, stream, body);

    nghttp2_nv fields[MESSAGE_FIELDS_MAX];
    list_fields(fields, &reply);
    nghttp2_submit_response2(server->session, stream, fields, reply.count,
                             &(nghttp2_data_provider2){{.ptr = body}, on_body_wanted});
    message_clear(&reply);
}

static int on_head_begins(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session, (void)frame;
    struct http2 *self = context;
    if (self->handler || message_status(self->incoming) < 200)
        message_clear(self->incoming);
    return 0;
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                    void *context)
{
    (void)session, (void)frame, (void)flags;
    struct http2 *self = context;
    return message_add(self->incoming, slice_make(name, name_len), slice_make(value, value_len))
               ? 0
               : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                   size_t len, void *context)
{
    (void)session, (void)flags, (void)stream;
    struct http2 *self = context;
    return self->handler || message_add_body(self->incoming, slice_make(bytes, len))
               ? 0
               : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct http2 *self = context;
    if (self->handler && frame->hd.type == NGHTTP2_HEADERS &&
        frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        answer(self, frame->hd.stream_id);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream, uint32_t code, void *context)
{
    struct http2 *self = context;
    struct body *body = nghttp2_session_get_stream_user_data(session, stream);
    if (body)
        body_free(body);
    if (stream == self->stream) {
        self->is_over = true;
        self->is_whole = code == NGHTTP2_NO_ERROR;
    }
    return 0;
}

static void start_session(struct http2 *self)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_MAX},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&options) != 0)
        abort(); /* out of memory; see alloc.h */
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_head_begins);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    nghttp2_option_set_no_http_messaging(options, 1);
    if ((self->handler ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
            &self->session, callbacks, self, options) != 0)
        abort();
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_submit_settings(self->session, NGHTTP2_FLAG_NONE, settings, self->handler ? 1 : 2);
}

static bool flush(struct http2 *self)
{
    const uint8_t *bytes = NULL;
    nghttp2_ssize len = 0;
    while ((len = nghttp2_session_mem_send2(self->session, &bytes)) > 0)
        if (!link_write(self->link, slice_make(bytes, (size_t)len)))
            return false;
    return len == 0;
}

static bool take_input(struct http2 *self)
{
    char room[LINK_READ_MAX];
    if (!nghttp2_session_want_read(self->session))
        return false;
    struct slice bytes = link_read(self->link, room, sizeof room);
    bool ok = bytes.len &&
              nghttp2_session_mem_recv2(self->session, (const uint8_t *)bytes.data, bytes.len) >= 0;
    explicit_bzero(room, bytes.len);
    return ok;
}

struct http2 *http2_open(struct link *link)
{
    struct http2 *client = NEW(struct http2);
    client->link = link;
    start_session(client);
    return client;
}

bool http2_ask(struct http2 *client, const struct message *request, struct message *reply)
{
    nghttp2_nv fields[MESSAGE_FIELDS_MAX];
    list_fields(fields, request);
    client->incoming = reply;
    client->is_over = client->is_whole = false;
    client->stream =
        nghttp2_submit_request2(client->session, NULL, fields, request->count, NULL, NULL);
    for (bool ok = client->stream > 0; ok && !client->is_over;)
        ok = flush(client) && (client->is_over || take_input(client));
    reply->ends_connection = !nghttp2_session_check_request_allowed(client->session);
    return client->is_whole && message_status(reply) >= 200;
}

void http2_close(struct http2 *client)
{
    if (client)
        nghttp2_session_del(client->session);
    free(client);
}

void http2_serve(struct link *link, message_handler *handler, void *context)
{
    struct message request = {0};
    struct http2 server = {link, .incoming = &request, .handler = handler, .context = context};
    list_init(&server.bodies);
    start_session(&server);
    for (bool ok = true; ok && server.request_count < REQUESTS_MAX;)
        ok = flush(&server) && take_input(&server);

    /* GOAWAY tells a pool which of its requests were not seen, and may be sent again. */
    link->deadline = net_now() + REQUEST_TIMEOUT_MS;
    nghttp2_session_terminate_session(server.session, NGHTTP2_NO_ERROR);
    flush(&server);
    nghttp2_session_del(server.session);
    for (struct node *node; (node = list_shift(&server.bodies));)
        body_free(CONTAINER_OF(node, struct body, node));
    message_clear(&request);
}
