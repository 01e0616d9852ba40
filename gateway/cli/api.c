#include "cli/api.h"

#include <stdlib.h>

#include "cli/terminal.h"
#include "http/client.h"
#include "io/socket.h"

#define REPLY_SIZE_MAX (256 * MIB)

enum {
    TIMEOUT_MS = 30000
};

struct call {
    const struct peer *peer;
    const struct api_request *request;
    struct conn *conn;
    struct client *client; /* owns the connection once it is ready */
    struct stream stream;
    struct deadline timeout;

    unsigned status;
    struct buffer body;
    bool is_streaming, is_complete, is_late;
    bool has_tls_failed;
    enum tls_failure tls_failure;
};

static struct call *call_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct call, stream);
}

static void on_head(struct stream *stream, struct head *head)
{
    struct call *call = call_of(stream);
    call->status = head->status;
    call->is_streaming = head->status == 200 && call->request->on_body;
    if (call->is_streaming)
        deadline_clear(&call->timeout);
}

static void on_body(struct stream *stream, struct slice bytes)
{
    struct call *call = call_of(stream);
    if (call->is_streaming)
        call->is_complete = !call->request->on_body(call->request->context, bytes);
    else
        buffer_add(&call->body, bytes);
    if (call->is_complete || buffer_len(&call->body) > REPLY_SIZE_MAX)
        stream_abort(stream, (struct fault){0});
    stream_send_consumed(stream, bytes.len);
}

static void on_end(struct stream *stream, struct fields *trailers)
{
    (void)trailers;
    call_of(stream)->is_complete = true;
}

/* Under TLS 1.3, a client hears that it is refused only after its own handshake has ended. */
static void on_closed(void *owner)
{
    struct call *call = owner;
    const struct tls *tls = conn_tls(call->conn);
    deadline_clear(&call->timeout);
    if (tls) {
        call->tls_failure = tls_failure(tls);
        call->has_tls_failed = !tls_is_established(tls) || call->tls_failure != TLS_FAILURE_OTHER;
    }
}

static void hang_up(void *owner)
{
    struct call *call = owner;
    if (call->client) {
        call->client->ops->close(call->client);
    } else {
        on_closed(call);
        conn_close(call->conn, CONN_CLOSE);
    }
}

static void on_timeout(struct deadline *deadline)
{
    struct call *call = CONTAINER_OF(deadline, struct call, timeout);
    call->is_late = true;
    hang_up(call);
}

static void send_request(void *owner)
{
    static const struct stream_ops ops = {.head = on_head, .body = on_body, .end = on_end};
    static const struct client_events events = {.on_idle = hang_up, .on_closed = on_closed};

    struct call *call = owner;
    const struct api_request *request = call->request;
    struct arena arena = {0};
    char *body = request->body ? json_dumps(request->body, JSON_COMPACT) : NULL;
    struct head head = {
        .method = slice_of(request->method),
        .target = slice_of(request->target),
        .authority = slice_of(call->peer->tls ? call->peer->where : "postern"),
        .has_body = body != NULL,
        .has_length = body != NULL,
        .length = slice_of(body).len,
    };
    if (body)
        fields_add(&head.fields, &arena, (struct field){S("Content-Type"), S("application/json")});
    if (request->if_match) {
        const char *tag = arena_printf(&arena, "\"%s\"", request->if_match);
        fields_add(&head.fields, &arena, (struct field){S("If-Match"), slice_of(tag)});
    }

    call->stream.ops = &ops;
    call->client = h1_client_open(call->conn, &events, call);
    call->client->ops->join(call->client, &call->stream);
    stream_send_head(&call->stream, &head);
    stream_send_body(&call->stream, slice_of(body));
    stream_send_end(&call->stream, &(struct fields){0});
    free(body);
    arena_free(&arena);
}

static size_t on_early_data(void *owner, struct slice bytes)
{
    (void)owner, (void)bytes;
    return 0;
}

static void on_handshake_end(void *owner, enum conn_end end)
{
    (void)end;
    hang_up(owner);
}

/* Takes over `fd` and `tls`, and returns when the connection is gone. */
static void run_call(struct call *call, struct loop *loop, int fd, struct tls *tls)
{
    static const struct conn_events handshake = {
        .on_data = on_early_data, .on_end = on_handshake_end, .on_ready = send_request};

    call->conn = conn_open(loop, fd, NULL);
    if (call->conn)
        deadline_set(loop, &call->timeout, TIMEOUT_MS, on_timeout);
    if (!call->conn) {
        tls_free(tls);
    } else if (tls) {
        conn_own(call->conn, &handshake, call);
        conn_start_tls(call->conn, tls, S(""));
    } else {
        send_request(call);
    }
    loop_run(loop);
}

static const char *describe_tls_failure(enum tls_failure failure)
{
    switch (failure) {
    case TLS_FAILURE_WE_ARE_UNTRUSTED:
        return "it refused the certificate in --cert, which must be current, for client "
               "authentication, and from its control.client_ca";
    case TLS_FAILURE_UNTRUSTED:
        return "its certificate is not from an authority in --cacert";
    case TLS_FAILURE_EXPIRED:
        return "its certificate has expired, or is not valid yet";
    case TLS_FAILURE_WRONG_NAME:
        return "its certificate does not list that name or address";
    default:
        return "the TLS handshake failed";
    }
}

static enum api_outcome conclude(struct call *call, struct api_reply *reply, struct error *error)
{
    const char *where = call->peer->where;
    if (!call->is_complete) {
        bool is_refused = call->has_tls_failed && !call->is_late;
        if (is_refused)
            error_set(error, "%s: %s", where, describe_tls_failure(call->tls_failure));
        else if (call->is_late)
            error_set(error, "no answer came from %s in %d s", where, TIMEOUT_MS / 1000);
        else
            error_set(error, "%s closed the connection before its answer was complete", where);
        return is_refused ? API_FAILED : API_LOST;
    }

    json_t *json = NULL;
    if (!call->is_streaming && call->status != 204) {
        const char *text = buffer_string(&call->body);
        json = json_loadb(text, buffer_len(&call->body), 0, NULL);
        if (!json_is_object(json)) {
            json_decref(json);
            error_set(error, "no usable answer came from %s (status %u)", where, call->status);
            return API_FAILED;
        }
    }
    *reply = (struct api_reply){call->status, json};
    return API_ANSWERED;
}

enum api_outcome api_call(const struct peer *peer, const struct api_request *request,
                          struct api_reply *reply, struct error *error)
{
    *reply = (struct api_reply){0};
    struct tls *tls = peer->tls ? tls_connect_named(peer->tls, peer->host, false) : NULL;
    if (peer->tls && !tls) {
        error_set(error, "no certificate can be checked for \"%s\"; use a full name or an address",
                  peer->host);
        return API_FAILED;
    }

    struct loop loop;
    bool is_absent = false;
    int fd = peer_dial(peer, &is_absent, error);
    if (socket_keep_if(fd >= 0 && loop_init(&loop, error), fd) < 0) {
        tls_free(tls);
        return fd < 0 && is_absent ? API_ABSENT : API_FAILED;
    }

    struct call call = {.peer = peer, .request = request};
    run_call(&call, &loop, fd, tls);
    enum api_outcome outcome = conclude(&call, reply, error);
    buffer_free(&call.body);
    return outcome;
}

void api_describe_problem(const struct api_reply *reply, struct error *error)
{
    struct arena arena = {0};
    const char *detail = terminal_member(reply->json, "detail", NULL, &arena);
    const char *field = terminal_member(reply->json, "field", NULL, &arena);
    if (detail)
        error_set(error, "%s", detail);
    else
        error_set(error, "the gateway answered with status %u", reply->status);
    if (field && !strstr(error->text, field))
        error_add_context(error, "%s", field);
    arena_free(&arena);
}
