#include <stdarg.h>
#include <stdio.h>

#include "base/cursor.h"
#include "base/random.h"
#include "etcd/parts.h"

#define MESSAGE_SIZE_MAX (64 * MIB)
#define PROGRESS_SIZE    (256 * KIB) /* of an answer, which earns it more time */

enum {
    SILENCE_MS = 3000,
    FRAME_HEADER_SIZE = 5,

    STATUS_UNKNOWN = 2,
    STATUS_DEADLINE_EXCEEDED = 4,
    STATUS_UNAVAILABLE = 14,
    STATUS_NONE = 99
};

static void settle(struct task *task)
{
    struct etcd *etcd = CONTAINER_OF(task, struct etcd, settle);
    if (!etcd->has_failed) {
        calls_settle(etcd);
        return;
    }
    struct error failure = etcd->failure;
    error_add_context(&failure, "etcd at %s", etcd_member(etcd));
    etcd_close(etcd);
    etcd->events->on_lost(etcd->owner, &failure, etcd->may_pass);
}

static void settle_later(struct etcd *etcd)
{
    task_defer(etcd->dialler.loop, &etcd->settle, settle);
}

void link_fail(struct etcd *etcd, bool may_pass, const char *format, ...)
{
    if (etcd->has_failed)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(etcd->failure.text, sizeof etcd->failure.text, format, args);
    va_end(args);
    etcd->has_failed = true;
    etcd->may_pass = may_pass;
    settle_later(etcd);
}

void link_fail_with_status(const struct rpc *rpc)
{
    bool may_pass = rpc->status == STATUS_UNKNOWN || rpc->status == STATUS_DEADLINE_EXCEEDED ||
                    rpc->status == STATUS_UNAVAILABLE;
    if (rpc->status == STATUS_NONE)
        link_fail(rpc->etcd, false, "its answer is not gRPC");
    else
        link_fail(rpc->etcd, may_pass, "%s", *rpc->message.text ? rpc->message.text : "it hung up");
}

static void on_silence(struct deadline *deadline)
{
    link_fail(CONTAINER_OF(deadline, struct etcd, silence), true, "no answer came in %d seconds",
              SILENCE_MS / 1000);
}

static void expect_news(struct etcd *etcd)
{
    loop_update_now(etcd->dialler.loop);
    deadline_set(etcd->dialler.loop, &etcd->silence, SILENCE_MS, on_silence);
}

static struct rpc *rpc_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct rpc, stream);
}

/* A call that fails at once has these in its head, and no trailers. */
static void note_status(struct rpc *rpc, const struct fields *fields)
{
    const struct field *status = fields_find(fields, S("grpc-status"));
    const struct field *message = fields_find(fields, S("grpc-message"));
    if (status && !slice_to_number(status->value, STATUS_NONE, &rpc->status))
        rpc->status = STATUS_NONE;
    if (message)
        error_set(&rpc->message, "%.*s", SLICE_ARG(message->value));
}

static void on_head(struct stream *stream, struct head *head)
{
    rpc_of(stream)->etcd->has_been_answered = true;
    note_status(rpc_of(stream), &head->fields);
}

static void on_body(struct stream *stream, struct slice bytes)
{
    struct rpc *rpc = rpc_of(stream);
    struct etcd *etcd = rpc->etcd;
    if (buffer_len(&rpc->received) + bytes.len > MESSAGE_SIZE_MAX) {
        link_fail(etcd, false, "its answer is over 64 MiB");
        return;
    }
    buffer_add(&rpc->received, bytes);
    stream_send_consumed(stream, bytes.len);
    if (rpc == &etcd->call && buffer_len(&rpc->received) % PROGRESS_SIZE < bytes.len)
        expect_news(etcd);
    settle_later(etcd);
}

static void on_end(struct stream *stream, struct fields *trailers)
{
    struct rpc *rpc = rpc_of(stream);
    note_status(rpc, trailers);
    rpc->has_ended = true;
    if (rpc == &rpc->etcd->call)
        deadline_clear(&rpc->etcd->silence);
    settle_later(rpc->etcd);
}

/* Under TLS 1.3, a client hears that it is refused only after its own handshake has ended. */
static void fail_for_closing(struct etcd *etcd)
{
    link_fail(etcd, etcd->has_been_answered, "it closed the connection%s",
              etcd->has_been_answered ? "" : "; it may not accept fleet.certificate");
}

static void on_abort(struct stream *stream, struct fault fault)
{
    (void)fault;
    if (!rpc_of(stream)->has_ended)
        fail_for_closing(rpc_of(stream)->etcd);
}

void rpc_begin(struct rpc *rpc, const char *path)
{
    static const struct stream_ops ops = {on_head, on_body, on_end, NULL, on_abort};
    struct etcd *etcd = rpc->etcd;
    assert(etcd_is_connected(etcd) && !rpc->is_open);
    buffer_free(&rpc->received);
    *rpc = (struct rpc){etcd, .stream.ops = &ops, .is_open = true, .status = STATUS_NONE};
    if (!etcd->client->ops->has_room(etcd->client)) {
        link_fail(etcd, true, "it is closing the connection");
        return;
    }

    /* Without the second, a member that is cut off from the others would keep a watch silent. */
    struct field fields[] = {{S("content-type"), S("application/grpc")},
                             {S("hasleader"), S("true")},
                             {S("user-agent"), S("postern/" POSTERN_VERSION)}};
    etcd->client->ops->join(etcd->client, &rpc->stream);
    stream_send_head(&rpc->stream, &(struct head){.method = S("POST"),
                                                  .target = slice_of(path),
                                                  .authority = etcd->members[etcd->at].authority,
                                                  .fields = {fields, COUNT_OF(fields)},
                                                  .accepts_trailers = true,
                                                  .has_body = true});
}

void rpc_send(struct rpc *rpc, const ProtobufCMessage *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    struct buffer frame = {0};
    buffer_add_number(&frame, 0, 1); /* not compressed */
    buffer_add_number(&frame, size, 4);
    buffer_commit(&frame,
                  protobuf_c_message_pack(message, (uint8_t *)buffer_reserve(&frame, size)));
    stream_send_body(&rpc->stream, buffer_view(&frame));
    buffer_free(&frame);
}

void rpc_await(struct rpc *rpc)
{
    stream_send_end(&rpc->stream, &(struct fields){0});
    expect_news(rpc->etcd);
}

/* Many empty messages would otherwise take far more memory than they do on the wire. */
static void *allocate(void *arena, size_t size)
{
    return arena_size(arena) + size <= 4 * MESSAGE_SIZE_MAX ? arena_alloc(arena, size) : NULL;
}

static void keep(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

void *rpc_receive(struct rpc *rpc, const ProtobufCMessageDescriptor *type, struct arena *arena)
{
    struct cursor cursor = cursor_over(buffer_view(&rpc->received));
    bool is_compressed = cursor_number(&cursor, 1);
    struct slice bytes = cursor_blob(&cursor, 4);
    if (cursor.failed)
        return NULL;

    ProtobufCAllocator allocator = {allocate, keep, arena};
    void *message = is_compressed ? NULL
                                  : protobuf_c_message_unpack(type, &allocator, bytes.len,
                                                              (const uint8_t *)bytes.data);
    buffer_drop(&rpc->received, FRAME_HEADER_SIZE + bytes.len);
    if (buffer_len(&rpc->received) == 0)
        buffer_free(&rpc->received);
    if (!message)
        link_fail(rpc->etcd, false, "its answer is malformed");
    return message;
}

static void on_idle(void *owner)
{
    (void)owner;
}

static void on_closed(void *owner)
{
    struct etcd *etcd = owner;
    if (etcd) {
        etcd->client = NULL;
        fail_for_closing(etcd);
    }
}

static const char *describe_dial(const struct dialled *dialled)
{
    if (dialled->fault.reason == REASON_UPSTREAM_TLS)
        return "the TLS handshake failed; its certificate must be current, list that name or "
               "address, and come from fleet.ca";
    return dialled->reach.origins.count ? ETCD_ABSENT : "the name does not resolve";
}

static void on_dialled(void *context, const struct dialled *dialled)
{
    static const struct client_events events = {on_idle, on_closed};
    struct etcd *etcd = context;
    etcd->dial = NULL;
    deadline_clear(&etcd->silence);
    if (!dialled->conn) {
        link_fail(etcd, false, "%s", describe_dial(dialled));
    } else if (!tls_speaks_h2(conn_tls(dialled->conn))) {
        conn_close(dialled->conn, CONN_CLOSE);
        link_fail(etcd, false, "it does not speak HTTP/2, so it is not etcd's port for clients");
    } else {
        etcd->addresses[etcd->at] = dialled->reach.peer;
        etcd->client = h2_client_open(dialled->conn, &events, etcd);
        if (!etcd->has_failed)
            etcd->events->on_connected(etcd->owner);
    }
}

void etcd_connect(struct etcd *etcd)
{
    assert(!etcd->dial && !etcd->client);
    etcd->at = (etcd->at + 1) % etcd->member_count;
    etcd->route =
        (struct route){.request.destination = etcd->members[etcd->at].to, .needs_h2 = true};
    etcd->dial = dial_start(&etcd->dialler, &etcd->route, on_dialled, etcd);
    expect_news(etcd);
}

bool etcd_is_at(const struct etcd *etcd, const struct address *address)
{
    for (size_t i = 0; i < etcd->member_count; i++)
        if (!memcmp(&etcd->addresses[i], address, sizeof *address))
            return true;
    return false;
}

static void drop(struct rpc *rpc)
{
    stream_abort(&rpc->stream, (struct fault){0});
    buffer_free(&rpc->received);
    rpc->is_open = false;
}

void etcd_close(struct etcd *etcd)
{
    dial_cancel(etcd->dial);
    drop(&etcd->call);
    drop(&etcd->watch);
    if (etcd->client) {
        etcd->client->owner = NULL;
        etcd->client->ops->close(etcd->client);
    }
    deadline_clear(&etcd->silence);
    task_cancel(&etcd->settle);
    etcd->dial = NULL;
    etcd->client = NULL;
    etcd->has_failed = etcd->has_been_answered = false;
}

void etcd_init(struct etcd *etcd, struct loop *loop, const struct fleet_settings *settings,
               const struct endpoint *resolvers, size_t resolver_count)
{
    static const struct map no_guests;
    static const struct proxy no_proxy;
    etcd->call.etcd = etcd->watch.etcd = etcd;
    etcd->dialler = (struct dialler){.loop = loop, .proxy = &no_proxy, .guard.guests = &no_guests};
    resolver_init(&etcd->dialler.resolver, loop, resolvers, resolver_count);

    etcd->member_count = settings->member_count;
    etcd->members = ARENA_NEW(&etcd->arena, struct service_url, settings->member_count);
    etcd->addresses = ARENA_NEW(&etcd->arena, struct address, settings->member_count);
    for (size_t i = 0; i < settings->member_count; i++) {
        const struct service_url *member = &settings->members[i];
        etcd->members[i].to = member->to;
        etcd->members[i].to.host = arena_copy(&etcd->arena, member->to.host);
        etcd->members[i].authority = arena_copy(&etcd->arena, member->authority);
    }
    random_fill(&etcd->at, sizeof etcd->at); /* so that a fleet spreads over the members */
    etcd->at %= etcd->member_count;
}

void etcd_free(struct etcd *etcd)
{
    if (etcd->dialler.loop)
        resolver_free(&etcd->dialler.resolver);
    arena_free(&etcd->arena);
    arena_free(&etcd->answer);
}
