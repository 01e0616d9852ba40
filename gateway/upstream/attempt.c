#include "upstream/attempt.h"

#include "http/connect.h"
#include "io/socket.h"

static void forget_tunnel_reply(struct attempt *attempt)
{
    connect_free(attempt->tunnel_reply);
    attempt->tunnel_reply = NULL;
}

void attempt_cancel(struct attempt *attempt)
{
    conn_close(attempt->conn, CONN_CLOSE);
    attempt->conn = NULL;
    forget_tunnel_reply(attempt);
}

static void fail(struct attempt *attempt, struct fault fault)
{
    attempt_cancel(attempt);
    attempt->on_done(attempt, fault);
}

struct fault attempt_fault_unreachable(const struct attempt *attempt)
{
    return fault_of(REASON_UPSTREAM_UNREACHABLE,
                    attempt->is_proxied
                        ? "The gateway's upstream proxy gave no tunnel. Try again later."
                        : "No address of the origin accepted a connection. Try again later.");
}

static struct tls *open_session(struct tls_context *context, const struct route *route)
{
    const char *host = route->request.destination.host.data;
    if (!route->policy)
        return tls_connect_named(context, host, route->needs_h2);

    /* Few origins carry a WebSocket over HTTP/2, and all of them can over HTTP/1.1. */
    struct tls *tls = tls_connect(context, host, !route->request.is_websocket);
    if (tls && route->certificate_serial && !tls_show_certificate(tls, &route->certificate)) {
        tls_free(tls);
        return NULL;
    }
    return tls;
}

static void on_origin_reached(struct attempt *attempt)
{
    const struct request *request = &attempt->route->request;
    if (request->destination.scheme != SCHEME_HTTPS || request->is_opaque) {
        attempt->on_done(attempt, (struct fault){0});
        return;
    }
    struct tls *tls = open_session(attempt->dialler->tls, attempt->route);
    if (tls)
        conn_start_tls(attempt->conn, tls, S(""));
    else
        fail(attempt,
             fault_of(REASON_UPSTREAM_TLS, "No certificate can be valid for such a name."));
}

static void ask_for_tunnel(struct attempt *attempt)
{
    const struct destination *to = &attempt->route->request.destination;
    const struct address *address = &attempt->reach.origins.addresses[0];
    struct buffer authority = {0};
    if (attempt->dialler->proxy->by_address)
        buffer_printf(&authority, address_is_v4(address) ? "%s" : "[%s]",
                      address_text(address).text);
    else
        buffer_printf(&authority, slice_has_any(to->host, ":") ? "[%s]" : "%s", to->host.data);
    buffer_printf(&authority, ":%u", to->port);

    attempt->tunnel_reply = connect_begin(buffer_view(&authority), attempt->dialler->proxy_login,
                                          conn_secret_output(attempt->conn));
    buffer_free(&authority);
}

static void on_ready(void *owner)
{
    struct attempt *attempt = owner;
    attempt->is_connected = true;
    if (conn_tls(attempt->conn))
        attempt->on_done(attempt, (struct fault){0});
    else if (attempt->is_proxied)
        ask_for_tunnel(attempt);
    else
        on_origin_reached(attempt);
}

/* Only a proxy's reply is read here. What follows it is the next owner's. */
static size_t on_data(void *owner, struct slice bytes)
{
    struct attempt *attempt = owner;
    struct slice rest = bytes;
    unsigned status =
        attempt->tunnel_reply ? connect_read(attempt->tunnel_reply, &rest) : CONNECT_MALFORMED;
    if (status == CONNECT_PENDING)
        return bytes.len;

    forget_tunnel_reply(attempt);
    bool may_speak_first = attempt->route->request.destination.scheme == SCHEME_TCP;
    if (status / 100 == 2 && (rest.len == 0 || may_speak_first))
        on_origin_reached(attempt);
    else if (status == 407)
        fail(attempt,
             fault_of(REASON_UPSTREAM_UNREACHABLE, "The gateway's upstream proxy refused its "
                                                   "login. The operator can mend upstream.proxy."));
    else if (status == 403)
        fail(attempt, fault_of(REASON_UPSTREAM_UNREACHABLE,
                               "The gateway's upstream proxy does not allow this host or port."));
    else
        fail(attempt, attempt_fault_unreachable(attempt));
    return bytes.len - rest.len;
}

static const char *describe_tls_failure(enum tls_failure failure)
{
    switch (failure) {
    case TLS_FAILURE_UNTRUSTED:
        return "The origin's certificate is not from an authority that the gateway trusts. The "
               "operator can add one to upstream.trust.";
    case TLS_FAILURE_EXPIRED:
        return "The origin's certificate has expired, or is not valid yet.";
    case TLS_FAILURE_WRONG_NAME:
        return "The origin's certificate is not for this host.";
    default:
        return "The gateway's TLS handshake with the origin failed. Nothing was sent to it.";
    }
}

static void on_end(void *owner, enum conn_end end)
{
    (void)end;
    struct attempt *attempt = owner;
    const struct tls *tls = conn_tls(attempt->conn);
    fail(attempt, tls ? fault_of(REASON_UPSTREAM_TLS, describe_tls_failure(tls_failure(tls)))
                      : attempt_fault_unreachable(attempt));
}

bool attempt_start(struct attempt *attempt)
{
    static const struct conn_events events = {
        .on_data = on_data, .on_end = on_end, .on_ready = on_ready};

    uint16_t port = attempt->is_proxied ? attempt->dialler->proxy->port
                                        : attempt->route->request.destination.port;
    int fd = socket_dial(SOCK_STREAM, &(struct endpoint){attempt->reach.peer, port});
    attempt->conn = fd < 0 ? NULL : conn_open_dialling(attempt->dialler->loop, fd, NULL);
    if (!attempt->conn)
        return false;
    conn_bill(attempt->conn, attempt->route->share, false);
    conn_own(attempt->conn, &events, attempt);
    return true;
}
