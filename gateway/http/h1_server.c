/* Requests are taken one at a time. The next is not read until the last reply has left, which
 * bounds what a client that pipelines and never reads can make us hold. */
#include <stdlib.h>

#include "base/alloc.h"
#include "http/h1_parser.h"
#include "http/h1_writer.h"
#include "http/reply.h"
#include "http/server.h"
#include "http/tunnel.h"

enum {
    DISCARD_TIMEOUT_MS = 10000
};

struct h1_server {
    struct leg leg;
    struct h1_parser parser;
    struct loop *loop;
    const struct server_events *events;
    void *owner;
    struct deadline deadline; /* while no stream is joined; a stream's peer times its own waits */
    struct task reap;
    bool must_close; /* after the current request */

    struct progress {
        bool head_is_timed, has_head, is_head_method, awaits_continue, request_is_done;
        bool awaits_upgrade; /* the request's end is held back, since a tunnel may follow */
        bool reply_has_begun, reply_ends_at_close, reply_is_done;
    } now;
};

static struct h1_server *server_of(struct stream *stream)
{
    return CONTAINER_OF(leg_of(stream), struct h1_server, leg);
}

static void reap(struct task *task)
{
    struct h1_server *server = CONTAINER_OF(task, struct h1_server, reap);
    h1_parser_free(&server->parser);
    free(server);
}

/* Lets go of a connection that has been closed or handed on. */
static void retire(struct h1_server *server)
{
    server->leg.conn = NULL;
    stream_abort(&server->leg.stream, (struct fault){0});
    deadline_clear(&server->deadline);
    task_defer(server->loop, &server->reap, reap);
    server->events->on_closed(server->owner);
}

static void close_server(struct h1_server *server, enum conn_closing how)
{
    if (!server->leg.conn)
        return;
    conn_close(server->leg.conn, how);
    retire(server);
}

/* Closes so that the client cannot take part of a reply for the whole. */
static void close_abruptly(struct h1_server *server)
{
    bool is_partial = server->now.reply_has_begun && !server->now.reply_is_done;
    close_server(server, !is_partial                       ? CONN_LINGER
                         : server->now.reply_ends_at_close ? CONN_RESET
                                                           : CONN_TRUNCATE);
}

static void on_deadline(struct deadline *deadline);

static void wait_for(struct h1_server *server, uint64_t duration_ms)
{
    deadline_set(server->loop, &server->deadline, duration_ms, on_deadline);
}

/* Once the reply is complete: sees the rest of the request out, then moves on or closes. */
static void advance(struct h1_server *server)
{
    if (!server->leg.conn || !server->now.reply_is_done)
        return;
    if (stream_is_joined(&server->leg.stream) && !server->now.awaits_continue)
        return; /* the origin answered early, and is still being sent the body */

    if (conn_backlog(server->leg.conn)) {
        wait_for(server, IDLE_TIMEOUT_MS);
    } else if (server->must_close) {
        close_server(server, CONN_LINGER);
    } else if (!server->now.request_is_done) {
        wait_for(server, DISCARD_TIMEOUT_MS);
    } else {
        server->now = (struct progress){0};
        leg_reopen_window(&server->leg);
        wait_for(server, IDLE_TIMEOUT_MS);
    }
}

static void write_head(struct stream *stream, struct head *head)
{
    struct h1_server *server = server_of(stream);
    bool is_http10 = server->parser.is_http10;
    bool is_final = head->status >= 200;
    if (head->status == 100)
        server->now.awaits_continue = false;
    if (!is_final && is_http10)
        return;

    if (is_final) {
        server->now.reply_has_begun = true;
        server->now.reply_ends_at_close = is_http10 && head->has_body && !head->has_length;
        /* The client may now send the body or not, so the next request could not be found. */
        server->must_close |= server->now.awaits_continue;
    }
    struct buffer *out = conn_output(server->leg.conn);
    buffer_add(out, S("HTTP/1.1 "));
    buffer_add_decimal(out, head->status);
    buffer_add_char(out, ' ');
    buffer_add(out, head->phrase);
    buffer_add(out, S("\r\n"));
    /* HTTP/2 can say that a reply is empty without giving a length. */
    if (!head->has_body && !server->now.is_head_method && status_allows_body(head->status))
        head->has_length = true;
    h1_write_fields(&server->leg, head, !is_http10, is_final && server->must_close);

    if (head->is_websocket) {
        tunnel_take_over(server->leg.conn, stream);
        retire(server);
    } else if (is_final && server->now.awaits_upgrade) {
        server->now.awaits_upgrade = false;
        stream_send_end(stream, &(struct fields){0});
    }
}

static void write_end(struct stream *stream, struct fields *trailers)
{
    struct h1_server *server = server_of(stream);
    h1_write_end(&server->leg, trailers);
    server->now.reply_is_done = true;
    advance(server);
}

static void write_refusal(struct h1_server *server, struct fault fault)
{
    struct arena arena = {0};
    struct reply reply = reply_refusal(&arena, fault);
    server->must_close |= fault.reason == REASON_MALFORMED_REQUEST;
    write_head(&server->leg.stream, &reply.head);
    if (!server->now.is_head_method)
        conn_write(server->leg.conn, reply.body);
    server->now.reply_is_done = true;
    arena_free(&arena);
}

static void on_abort(struct stream *stream, struct fault fault)
{
    struct h1_server *server = server_of(stream);
    if (!server->now.reply_has_begun && fault.reason)
        write_refusal(server, fault);
    if (!server->now.reply_is_done) {
        close_abruptly(server);
        return;
    }
    leg_reopen_window(&server->leg);
    advance(server);
}

static void open_stream(struct h1_server *server)
{
    deadline_clear(&server->deadline);
    stream_join(&server->leg.stream, server->events->open_stream(server->owner));
}

/* Refuses input that cannot be read. Nothing after it can be trusted, so the connection ends. */
static void refuse_input(struct h1_server *server, struct fault fault)
{
    if (!stream_is_joined(&server->leg.stream))
        open_stream(server);
    stream_abort(&server->leg.stream, fault);
    server->must_close = true;
    if (!server->now.reply_has_begun)
        write_refusal(server, fault);
    close_abruptly(server);
}

static void on_deadline(struct deadline *deadline)
{
    struct h1_server *server = CONTAINER_OF(deadline, struct h1_server, deadline);
    if (server->parser.in_head)
        refuse_input(server, fault_head_too_slow());
    else
        close_server(server, conn_backlog(server->leg.conn) ? CONN_RESET : CONN_LINGER);
}

static void begin_request(struct h1_server *server)
{
    struct h1_parser *parser = &server->parser;
    const struct field *expect = fields_find(&parser->head.fields, S("expect"));
    server->now.has_head = true;
    server->now.awaits_upgrade = parser->head.is_websocket;
    server->now.is_head_method = slice_equal(parser->head.method, S("HEAD"));
    server->now.awaits_continue =
        parser->head.has_body && expect && list_has_token(expect->value, S("100-continue"));
    server->must_close |= parser->is_http10 || !parser->keeps_alive;

    open_stream(server);
    stream_send_head(&server->leg.stream, &parser->head);
}

static void take_event(struct h1_server *server, enum h1_event event)
{
    struct h1_parser *parser = &server->parser;
    switch (event) {
    case H1_MORE:
        if (parser->in_head && !server->now.head_is_timed)
            wait_for(server, HEAD_TIMEOUT_MS);
        server->now.head_is_timed |= parser->in_head;
        break;
    case H1_HEAD:
        begin_request(server);
        break;
    case H1_BODY:
        server->now.awaits_continue = false;
        leg_forward_body(&server->leg, parser->body);
        break;
    case H1_END:
        server->now.awaits_continue = false;
        server->now.request_is_done = true;
        if (!server->now.awaits_upgrade)
            stream_send_end(&server->leg.stream, &parser->trailers);
        h1_parser_forget(parser);
        advance(server);
        break;
    case H1_MALFORMED:
        refuse_input(server, fault_of(REASON_MALFORMED_REQUEST, parser->problem));
        break;
    case H1_TOO_LARGE:
        refuse_input(server, fault_head_too_large());
        break;
    }
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct h1_server *server = owner;
    struct slice rest = bytes;
    for (enum h1_event event = H1_HEAD;
         event != H1_MORE && server->leg.conn && !server->now.request_is_done;) {
        event = h1_parse(&server->parser, &rest);
        take_event(server, event);
    }
    if (server->leg.conn)
        conn_note_held(server->leg.conn, arena_size(&server->parser.arena));
    if (server->leg.conn && rest.len)
        conn_pause(server->leg.conn);
    return bytes.len - rest.len;
}

static void on_end(void *owner, enum conn_end end)
{
    struct h1_server *server = owner;
    /* Some plain clients shut their side once they have asked. With TLS, a close is a cancel. */
    if (end == CONN_FINISHED && server->now.request_is_done &&
        (server->now.reply_is_done || !conn_tls(server->leg.conn)))
        server->must_close = true;
    else if (end != CONN_CUT && server->parser.in_head)
        refuse_input(server,
                     fault_of(REASON_MALFORMED_REQUEST, "The request's head was cut short."));
    else
        close_abruptly(server);
}

static void on_drained(void *owner)
{
    struct h1_server *server = owner;
    leg_report_drained(&server->leg);
    advance(server);
}

static void on_wind_down(void *owner)
{
    struct h1_server *server = owner;
    server->must_close = true;
    if (!server->now.has_head)
        close_server(server, CONN_DELIVER);
}

void h1_serve(struct conn *conn, const struct server_events *events, void *owner)
{
    static const struct stream_ops ops = {write_head, leg_write_body, write_end, leg_on_consumed,
                                          on_abort};
    static const struct conn_events conn_events = {.on_data = on_data,
                                                   .on_end = on_end,
                                                   .on_drained = on_drained,
                                                   .on_wind_down = on_wind_down};

    struct h1_server *server = NEW(struct h1_server);
    server->leg.stream.ops = &ops;
    server->leg.conn = conn;
    server->loop = conn_loop(conn);
    server->events = events;
    server->owner = owner;
    h1_parser_init(&server->parser, true);
    conn_own(conn, &conn_events, server);
    wait_for(server, HEAD_TIMEOUT_MS);
}
