#include "relay/visit.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "channel/visit.h"
#include "http/tunnel.h"
#include "relay/budget.h"
#include "relay/caps.h"

enum {
    VISITS_MAX = 256, /* for each sandbox */
    VISITS_PER_TURN = 16
};

struct visit {
    struct stream client, guest;
    struct sandbox *sandbox;
    struct node in_sandbox;
    struct opening wanted;

    struct address_text source;
    struct buffer context;
    struct record record;
    uint64_t started;
    struct deadline early_record;
    struct task reap;
};

static void audit(struct visit *visit, struct fault fault, bool is_open)
{
    struct record *record = &visit->record;
    record->is_open = is_open;
    record->duration_ms = loop_now(&visit->sandbox->worker->loop) - visit->started;
    record_set_policy(record, visit->sandbox->policy);
    sandbox_audit(visit->sandbox, record, fault);
}

static void on_still_open(struct deadline *deadline)
{
    audit(CONTAINER_OF(deadline, struct visit, early_record), (struct fault){0}, true);
}

static void reap(struct task *task)
{
    struct visit *visit = CONTAINER_OF(task, struct visit, reap);
    buffer_free(&visit->context);
    free(visit);
}

static void finish(struct visit *visit, struct fault fault)
{
    if (!node_is_listed(&visit->in_sandbox))
        return;
    node_remove(&visit->in_sandbox);
    visit->sandbox->visit_count--;
    deadline_clear(&visit->early_record);
    task_defer(&visit->sandbox->worker->loop, &visit->reap, reap);
    audit(visit, fault, false);
    stream_abort(&visit->client, fault);
    stream_abort(&visit->guest, fault);
}

static const struct stream_ops client_ops;

static struct visit *visit_of(struct stream *stream)
{
    return stream->ops == &client_ops ? CONTAINER_OF(stream, struct visit, client)
                                      : CONTAINER_OF(stream, struct visit, guest);
}

static struct stream *other(struct stream *stream)
{
    struct visit *visit = visit_of(stream);
    return stream == &visit->client ? &visit->guest : &visit->client;
}

static void on_client_body(struct stream *stream, struct slice bytes)
{
    visit_of(stream)->record.bytes_down += bytes.len;
    stream_send_body(other(stream), bytes);
}

/* It leaves the sandbox as any upload does. */
static void on_guest_body(struct stream *stream, struct slice bytes)
{
    struct visit *visit = visit_of(stream);
    struct fault fault = budget_take_upload(visit->sandbox, bytes.len, 0);
    if (fault.reason) {
        finish(visit, fault);
        return;
    }
    visit->record.bytes_up += bytes.len;
    stream_send_body(other(stream), bytes);
}

static void on_end(struct stream *stream, struct fields *trailers)
{
    stream_send_end(other(stream), trailers);
    if (!stream_is_joined(other(stream)))
        finish(visit_of(stream), (struct fault){0});
}

static void on_consumed(struct stream *stream, size_t len)
{
    stream_send_consumed(other(stream), len);
}

static void on_abort(struct stream *stream, struct fault fault)
{
    finish(visit_of(stream), fault);
}

static const struct stream_ops client_ops = {NULL, on_client_body, on_end, on_consumed, on_abort};
static const struct stream_ops guest_ops = {NULL, on_guest_body, on_end, on_consumed, on_abort};

static struct fault judge(const struct visit *visit)
{
    const struct sandbox *sandbox = visit->sandbox;
    if (!openings_cover(sandbox->inbound, &visit->wanted))
        return fault_of(REASON_HOST_NOT_ALLOWED,
                        "The sandbox's inbound does not list this source.");
    if (!worker_can_audit(sandbox->worker))
        return fault_of(REASON_AUDIT_UNAVAILABLE, "The gateway cannot write its audit log.");
    if (sandbox->visit_count > VISITS_MAX)
        return fault_of(REASON_LIMIT_EXCEEDED, "The sandbox has too many inbound connections.");
    return caps_admit_connection(visit->sandbox);
}

/* Takes over `fd`. */
static struct fault dial_guest(struct visit *visit, int fd, bool is_dialled)
{
    struct sandbox *sandbox = visit->sandbox;
    union socket_address to;
    socklen_t len =
        socket_address_from(&to, &(struct endpoint){sandbox->address, visit->wanted.port});
    fd = socket_keep_if(is_dialled || connect(fd, &to.any, len) == 0 || errno == EINPROGRESS, fd);
    struct conn *conn =
        fd < 0 ? NULL : conn_open_dialling(&sandbox->worker->loop, fd, &sandbox->guests);
    if (!conn)
        return fault_of(REASON_UPSTREAM_UNREACHABLE, "The guest cannot be dialled.");
    conn_bill(conn, sandbox->share, true);
    stream_join(tunnel_open_dialling(conn), &visit->guest);
    return (struct fault){0};
}

static struct visit *visit_new(struct sandbox *sandbox, const struct opening *wanted)
{
    struct visit *visit = NEW(struct visit);
    *visit = (struct visit){.client.ops = &client_ops,
                            .guest.ops = &guest_ops,
                            .sandbox = sandbox,
                            .wanted = *wanted,
                            .source = address_text(&wanted->from.first),
                            .started = loop_now(&sandbox->worker->loop)};
    buffer_add(&visit->context, sandbox->context);
    visit->record = (struct record){.event = EVENT_TCP,
                                    .serial = worker_next_serial(sandbox->worker),
                                    .is_inbound = true,
                                    .source = slice_of(visit->source.text),
                                    .port = wanted->port,
                                    .context = buffer_view(&visit->context)};
    list_append(&sandbox->visits, &visit->in_sandbox);
    sandbox->visit_count++;
    return visit;
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

static void admit(struct worker *worker, const struct visit_notice *notice,
                  struct visit_sockets sockets)
{
    struct sandbox *sandbox = map_get(&worker->sandboxes_by_mark, MAP_KEY(notice->mark));
    struct conn *client = NULL;
    if (sandbox && sockets.guest >= 0)
        client = conn_open(&worker->loop, sockets.client, &sandbox->guests);
    else
        close_if_open(sockets.client);
    if (!client) {
        close_if_open(sockets.guest);
        return;
    }

    conn_bill(client, sandbox->share, false);
    struct visit *visit = visit_new(sandbox, &notice->wanted);
    stream_join(tunnel_open(client), &visit->client);
    struct fault fault = judge(visit);
    if (fault.reason)
        close(sockets.guest);
    else
        fault = dial_guest(visit, sockets.guest, notice->is_dialled);
    if (fault.reason)
        finish(visit, fault);
    else
        deadline_set(&worker->loop, &visit->early_record, EARLY_RECORD_MS, on_still_open);
}

static void on_readable(void *context, int events)
{
    (void)events;
    struct visit_notice notice;
    struct visit_sockets sockets;
    for (int i = 0; i < VISITS_PER_TURN && visit_receive(RELAY_FD_VISITS, &notice, &sockets); i++)
        admit(context, &notice, sockets);
}

bool visits_listen(struct worker *worker)
{
    worker->visits = watch_open(&worker->loop, RELAY_FD_VISITS, UV_READABLE, on_readable, worker);
    return worker->visits != NULL;
}

void visits_review(struct sandbox *sandbox)
{
    list_each(node, &sandbox->visits) {
        struct visit *visit = CONTAINER_OF(node, struct visit, in_sandbox);
        if (!openings_cover(sandbox->inbound, &visit->wanted))
            finish(visit,
                   fault_of(REASON_REVOKED, "This inbound connection is no longer allowed."));
    }
}
