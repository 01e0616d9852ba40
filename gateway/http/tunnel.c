#include "http/tunnel.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "http/leg.h"
#include "http/server.h"

struct tunnel {
    struct leg leg;
    struct loop *loop;
    struct deadline unread; /* for the last bytes, once the stream is over */
    struct task reap;
    bool is_dialling;
};

static struct tunnel *tunnel_of(struct stream *stream)
{
    return CONTAINER_OF(leg_of(stream), struct tunnel, leg);
}

static void reap(struct task *task)
{
    free(CONTAINER_OF(task, struct tunnel, reap));
}

static void close_tunnel(struct tunnel *tunnel, enum conn_closing how)
{
    conn_close(tunnel->leg.conn, how);
    tunnel->leg.conn = NULL;
    deadline_clear(&tunnel->unread);
    task_defer(tunnel->loop, &tunnel->reap, reap);
    stream_abort(&tunnel->leg.stream,
                 (struct fault){.detail = "One side broke off without closing."});
}

static void on_unread(struct deadline *deadline)
{
    close_tunnel(CONTAINER_OF(deadline, struct tunnel, unread), CONN_RESET);
}

static void close_if_over(struct tunnel *tunnel)
{
    if (!tunnel->leg.conn || stream_is_joined(&tunnel->leg.stream))
        return;
    if (conn_backlog(tunnel->leg.conn))
        deadline_set(tunnel->loop, &tunnel->unread, IDLE_TIMEOUT_MS, on_unread);
    else
        close_tunnel(tunnel, CONN_DELIVER);
}

static void on_head(struct stream *stream, struct head *head)
{
    (void)stream, (void)head;
}

static void write_end(struct stream *stream, struct fields *trailers)
{
    (void)trailers;
    conn_finish_writing(leg_of(stream)->conn);
    close_if_over(tunnel_of(stream));
}

static void on_abort(struct stream *stream, struct fault fault)
{
    (void)fault;
    close_tunnel(tunnel_of(stream), conn_tls(leg_of(stream)->conn) ? CONN_TRUNCATE : CONN_RESET);
}

static size_t on_data(void *owner, struct slice bytes)
{
    leg_forward_body(&((struct tunnel *)owner)->leg, bytes);
    return bytes.len;
}

static void on_end(void *owner, enum conn_end end)
{
    struct tunnel *tunnel = owner;
    if (end == CONN_BROKEN && tunnel->is_dialling)
        stream_abort(&tunnel->leg.stream,
                     fault_of(REASON_UPSTREAM_UNREACHABLE, "Nothing took the connection."));
    if (end != CONN_FINISHED) {
        close_tunnel(tunnel, CONN_RESET);
        return;
    }
    stream_send_end(&tunnel->leg.stream, &(struct fields){0});
    close_if_over(tunnel);
}

static void on_ready(void *owner)
{
    ((struct tunnel *)owner)->is_dialling = false;
}

static void on_drained(void *owner)
{
    leg_report_drained(&((struct tunnel *)owner)->leg);
    close_if_over(owner);
}

/* It has no point at which to stop, so it runs for as long as it is let. */
static void on_wind_down(void *owner)
{
    (void)owner;
}

struct stream *tunnel_open(struct conn *conn)
{
    static const struct stream_ops ops = {on_head, leg_write_body, write_end, leg_on_consumed,
                                          on_abort};
    static const struct conn_events events = {.on_data = on_data,
                                              .on_end = on_end,
                                              .on_ready = on_ready,
                                              .on_drained = on_drained,
                                              .on_wind_down = on_wind_down};

    struct tunnel *tunnel = NEW(struct tunnel);
    tunnel->leg.stream.ops = &ops;
    tunnel->leg.conn = conn;
    tunnel->loop = conn_loop(conn);
    conn_own(conn, &events, tunnel);
    return &tunnel->leg.stream;
}

struct stream *tunnel_open_dialling(struct conn *conn)
{
    struct stream *stream = tunnel_open(conn);
    tunnel_of(stream)->is_dialling = true;
    return stream;
}

void tunnel_take_over(struct conn *conn, struct stream *stream)
{
    struct stream *peer = stream->peer;
    stream->peer = peer->peer = NULL;
    stream_join(tunnel_open(conn), peer);
}
