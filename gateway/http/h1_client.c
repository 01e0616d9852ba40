#include <stdlib.h>

#include "base/alloc.h"
#include "http/client.h"
#include "http/h1_parser.h"
#include "http/h1_writer.h"
#include "http/tunnel.h"

struct h1_client {
    struct leg leg;
    struct h1_parser parser;
    struct client client;
    struct task reap;

    struct {
        bool must_close, offers_websocket, has_heard, has_final_head;
        unsigned interim_count;
    } now;
};

static struct h1_client *client_of(struct stream *stream)
{
    return CONTAINER_OF(leg_of(stream), struct h1_client, leg);
}

static void reap(struct task *task)
{
    struct h1_client *client = CONTAINER_OF(task, struct h1_client, reap);
    h1_parser_free(&client->parser);
    free(client);
}

/* Lets go of a connection that is being closed or handed on. */
static void retire(struct h1_client *client)
{
    task_defer(conn_loop(client->leg.conn), &client->reap, reap);
    client->leg.conn = NULL;
    client->client.events->on_closed(client->client.owner);
}

/* `detail` explains the close to a stream that is still joined. */
static void close_client(struct h1_client *client, enum conn_closing how, const char *detail)
{
    struct conn *conn = client->leg.conn;
    if (!conn)
        return;
    retire(client);
    conn_close(conn, how);
    stream_abort(&client->leg.stream, (struct fault){.reason = REASON_UPSTREAM_UNREACHABLE,
                                                     .detail = detail,
                                                     .is_unanswered = !client->now.has_heard});
}

static void close_cleanly(struct h1_client *client)
{
    close_client(client, CONN_CLOSE, "The connection to the origin was closed.");
}

static void write_head(struct stream *stream, struct head *head)
{
    struct h1_client *client = client_of(stream);
    bool is_head_method = slice_equal(head->method, S("HEAD"));
    client->parser.expects_no_body = is_head_method;
    client->now.offers_websocket = head->is_websocket;
    /* A server that ignores such a body would read it as a request that nobody judged. */
    client->now.must_close =
        head->has_body && list_has_token(S("GET,HEAD,OPTIONS,DELETE"), head->method);

    struct buffer *out = conn_secret_output(client->leg.conn);
    buffer_add(out, head->method);
    buffer_add_char(out, ' ');
    buffer_add(out, head->target);
    buffer_add(out, S(" HTTP/1.1\r\n"));
    h1_write_field(out, S("Host"), head->authority);
    if (head->accepts_trailers)
        buffer_add(out, S("TE: trailers\r\nConnection: TE\r\n"));
    h1_write_fields(&client->leg, head, true, client->now.must_close);
}

static void write_end(struct stream *stream, struct fields *trailers)
{
    struct h1_client *client = client_of(stream);
    h1_write_end(&client->leg, trailers);
    if (!stream_is_joined(stream))
        close_cleanly(client); /* it answered early, so it may not have read the whole body */
}

static void on_abort(struct stream *stream, struct fault fault)
{
    (void)fault;
    close_client(client_of(stream), CONN_RESET, NULL);
}

static void become_tunnel(struct h1_client *client)
{
    stream_send_head(&client->leg.stream, &client->parser.head);
    if (!stream_is_joined(&client->leg.stream))
        return;
    tunnel_take_over(client->leg.conn, &client->leg.stream);
    retire(client);
}

static void take_head(struct h1_client *client)
{
    struct head *head = &client->parser.head;
    client->now.has_final_head = head->status >= 200;
    if (head->is_websocket && client->now.offers_websocket)
        become_tunnel(client);
    else if (head->status == 101)
        close_client(client, CONN_RESET, "The origin switched protocols without being asked.");
    else if (head->status < 200 && ++client->now.interim_count > INTERIM_REPLIES_MAX)
        close_client(client, CONN_RESET, "The origin sent too many interim replies.");
    else
        stream_send_head(&client->leg.stream, head);
}

static void take_end(struct h1_client *client, bool has_surplus)
{
    struct leg *leg = &client->leg;
    stream_send_end(&leg->stream, &client->parser.trailers);
    h1_parser_forget(&client->parser);
    if (!leg->conn)
        return;

    bool is_uploading = stream_is_joined(&leg->stream);
    if (has_surplus || !client->parser.keeps_alive) {
        close_client(client, is_uploading ? CONN_RESET : CONN_CLOSE, "The origin has closed.");
    } else if (is_uploading) {
        conn_resume(leg->conn);
    } else if (client->now.must_close || conn_backlog(leg->conn)) {
        close_cleanly(client);
    } else {
        leg_reopen_window(leg);
        client->client.events->on_idle(client->client.owner);
    }
}

static bool awaits_reply(const struct h1_client *client)
{
    return stream_is_joined(&client->leg.stream) && !client->leg.stream.has_ended;
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct h1_client *client = owner;
    struct slice rest = bytes;
    client->now.has_heard = true;
    if (!awaits_reply(client))
        close_client(client, CONN_RESET, "The origin sent more than its reply.");

    for (enum h1_event event = H1_HEAD; event != H1_MORE && awaits_reply(client);) {
        event = h1_parse(&client->parser, &rest);
        if (event == H1_HEAD)
            take_head(client);
        else if (event == H1_BODY)
            leg_forward_body(&client->leg, client->parser.body);
        else if (event == H1_END && client->now.has_final_head)
            take_end(client, rest.len > 0);
        else if (event == H1_MALFORMED)
            close_client(client, CONN_RESET, "The origin's reply is not well-formed HTTP/1.1.");
        else if (event == H1_TOO_LARGE)
            close_client(client, CONN_RESET, "The origin's reply has too large a head.");
    }
    if (client->leg.conn)
        conn_note_held(client->leg.conn, arena_size(&client->parser.arena));
    return bytes.len - rest.len; /* what came with a 101 is the tunnel's */
}

static void on_end(void *owner, enum conn_end end)
{
    struct h1_client *client = owner;
    bool ends_at_close = awaits_reply(client) && h1_parser_ends_at_close(&client->parser);
    if (end == CONN_FINISHED && ends_at_close)
        stream_send_end(&client->leg.stream, &(struct fields){0});
    close_client(client,
                 end == CONN_FINISHED && !stream_is_joined(&client->leg.stream) ? CONN_CLOSE
                                                                                : CONN_RESET,
                 ends_at_close ? "The origin broke off a reply that has no length, or closed "
                                 "without TLS close_notify, so it may be incomplete."
                               : "The origin closed the connection before its reply was complete.");
}

static void on_drained(void *owner)
{
    struct h1_client *client = owner;
    leg_report_drained(&client->leg);
}

static struct h1_client *from_client(const struct client *client)
{
    return CONTAINER_OF(client, struct h1_client, client);
}

static bool has_room(const struct client *client)
{
    return !stream_is_joined(&from_client(client)->leg.stream);
}

static void join(struct client *client, struct stream *stream)
{
    memset(&from_client(client)->now, 0, sizeof from_client(client)->now);
    stream_join(&from_client(client)->leg.stream, stream);
}

static void close_idle(struct client *client)
{
    close_cleanly(from_client(client));
}

struct client *h1_client_open(struct conn *conn, const struct client_events *events, void *owner)
{
    static const struct client_ops client_ops = {has_room, join, close_idle};
    static const struct stream_ops ops = {write_head, leg_write_body, write_end, leg_on_consumed,
                                          on_abort};
    static const struct conn_events conn_events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_drained};

    struct h1_client *client = NEW(struct h1_client);
    client->leg.stream.ops = &ops;
    client->leg.conn = conn;
    client->client = (struct client){&client_ops, events, owner};
    h1_parser_init(&client->parser, false);
    conn_own(conn, &conn_events, client);
    return &client->client;
}
