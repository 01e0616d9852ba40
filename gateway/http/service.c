#include "http/service.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "http/server.h"

struct service {
    struct loop *loop;
    service_handler *handler;
    void *context;
};

struct call {
    struct stream stream;
    struct service service;
    struct task reap;
};

static void on_head(struct stream *stream, struct head *request)
{
    const struct service *service = &CONTAINER_OF(stream, struct call, stream)->service;
    struct arena arena = {0};
    struct reply reply = service->handler(service->context, request, &arena);
    reply_send(&reply, request, stream);
    arena_free(&arena);
}

static void on_body(struct stream *stream, struct slice bytes)
{
    stream_send_consumed(stream, bytes.len);
}

static void reap(struct task *task)
{
    free(CONTAINER_OF(task, struct call, reap));
}

static void on_abort(struct stream *stream, struct fault fault)
{
    (void)fault;
    struct call *call = CONTAINER_OF(stream, struct call, stream);
    task_defer(call->service.loop, &call->reap, reap);
}

static void on_end(struct stream *stream, struct fields *trailers)
{
    (void)trailers;
    on_abort(stream, (struct fault){0});
}

struct stream *service_open(struct loop *loop, service_handler *handler, void *context)
{
    static const struct stream_ops ops = {on_head, on_body, on_end, NULL, on_abort};
    struct call *call = NEW(struct call);
    *call = (struct call){.stream.ops = &ops, .service = {loop, handler, context}};
    return &call->stream;
}

static struct stream *open_stream(void *owner)
{
    const struct service *service = owner;
    return service_open(service->loop, service->handler, service->context);
}

void service_serve(struct conn *conn, service_handler *handler, void *context)
{
    static const struct server_events events = {open_stream, free};
    struct service *service = NEW(struct service);
    *service = (struct service){conn_loop(conn), handler, context};
    h1_serve(conn, &events, service);
}
