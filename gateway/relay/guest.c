#include "relay/guest.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "dns/responder.h"
#include "http/server.h"
#include "http/tunnel.h"
#include "relay/budget.h"
#include "relay/caps.h"
#include "relay/exchange.h"
#include "relay/names.h"
#include "tls/hello.h"

enum {
    HANDSHAKE_TIMEOUT_MS = 10000
};

struct guest {
    struct arrival arrival;
    struct conn *conn; /* until the HTTP server has it */
    struct deadline deadline;
    struct hello hello;
    const char *protocol;
    uint64_t ticket; /* while waiting for a leaf */
};

static struct worker *worker_of(const struct guest *guest)
{
    return guest->arrival.sandbox->worker;
}

static void release(void *owner)
{
    struct guest *guest = owner;
    map_remove(&worker_of(guest)->awaiting_leaf, MAP_KEY(guest->ticket));
    deadline_clear(&guest->deadline);
    hello_free(&guest->hello);
    conn_close(guest->conn, CONN_LINGER);
    free(guest);
}

/* Records why a connection ends before its first request, and ends it. */
static void give_up(struct guest *guest, struct fault fault)
{
    const struct arrival *arrival = &guest->arrival;
    struct record record = {
        .event = arrival->scheme == SCHEME_HTTPS ? EVENT_TLS : EVENT_TCP,
        .host = arrival->name.len ? hostname_slice(&arrival->name) : guest->hello.server_name,
        .port = arrival->port,
    };
    sandbox_audit(arrival->sandbox, &record, fault);
    release(guest);
}

static void refuse_hello(struct guest *guest, enum tls_alert alert, struct fault fault)
{
    hello_refuse(alert, conn_output(guest->conn));
    give_up(guest, fault);
}

static struct stream *open_stream(void *owner)
{
    return exchange_open(&((struct guest *)owner)->arrival);
}

static void serve_http(void *owner)
{
    static const struct server_events events = {open_stream, release};
    struct guest *guest = owner;
    deadline_clear(&guest->deadline);
    bool is_h2 = slice_equal(slice_of(guest->protocol), S("h2"));
    (is_h2 ? h2_serve : h1_serve)(guest->conn, &events, guest);
    guest->conn = NULL;
}

/* It goes through an exchange like any request, with a head that says nothing. */
static void relay_raw(const struct arrival *arrival)
{
    struct stream *stream = tunnel_open(arrival->conn);
    stream_join(stream, exchange_open(arrival));
    stream_send_head(stream, &(struct head){0});
}

/* The origin is sent the hello as it was judged. */
static void relay_unopened(struct guest *guest)
{
    struct buffer received = {0};
    hello_replay(&guest->hello, &received);
    conn_put_back(guest->conn, buffer_view(&received));
    buffer_free(&received);

    guest->conn = NULL;
    relay_raw(&guest->arrival);
    release(guest);
}

static struct verdict judge_server_name(const struct arrival *arrival)
{
    struct destination to = {SCHEME_HTTPS, hostname_slice(&arrival->name), arrival->port};
    return judge_destination(arrival->sandbox->policy, &to);
}

/* The policy may have changed while the supervisor was being asked. */
static void refuse_without_leaf(struct guest *guest, bool was_too_fast)
{
    struct verdict verdict = judge_server_name(&guest->arrival);
    if (verdict.fault.reason)
        refuse_hello(guest, TLS_ALERT_ACCESS_DENIED, verdict.fault);
    else if (was_too_fast)
        refuse_hello(guest, TLS_ALERT_INTERNAL_ERROR,
                     fault_of(REASON_LIMIT_EXCEEDED,
                              verdict.waived ? "Too many unlisted names were asked for."
                                             : "The sandbox asks for new names too fast "
                                               "(caps.certificates_per_second)."));
    else
        refuse_hello(guest, TLS_ALERT_INTERNAL_ERROR,
                     fault_of(REASON_SECRET_UNAVAILABLE, "The sandbox's CA gave no certificate."));
}

static void start_tls(struct guest *guest, const struct leaf *leaf)
{
    struct tls *tls = tls_accept(worker_of(guest)->guest_tls,
                                 &(struct tls_identity){.certificate = leaf->certificate,
                                                        .key = leaf->key,
                                                        .issuer = guest->arrival.sandbox->ca_pem,
                                                        .server_name = guest->hello.server_name,
                                                        .protocol = guest->protocol});
    if (!tls) {
        refuse_without_leaf(guest, false);
        return;
    }
    struct buffer received = {0};
    hello_replay(&guest->hello, &received);
    conn_start_tls(guest->conn, tls, buffer_view(&received));
    buffer_free(&received);
    hello_free(&guest->hello);
    conn_note_held(guest->conn, 0);
}

void guest_take_leaf(struct worker *worker, uint64_t ticket, const struct leaf *leaf,
                     bool was_too_fast)
{
    struct guest *guest = map_remove(&worker->awaiting_leaf, MAP_KEY(ticket));
    if (!guest)
        return;
    if (!leaf) {
        refuse_without_leaf(guest, was_too_fast);
        return;
    }
    leaf_cache_put(&guest->arrival.sandbox->leaves, hostname_slice(&guest->arrival.name), leaf);
    start_tls(guest, leaf);
}

static void ask_for_leaf(struct guest *guest)
{
    struct worker *worker = worker_of(guest);
    guest->ticket = ++worker->last_ticket;
    map_put(&worker->awaiting_leaf, MAP_KEY(guest->ticket), guest);
    conn_pause(guest->conn);

    struct buffer body = {0};
    buffer_add_number(&body, guest->ticket, 8);
    buffer_add_number(&body, guest->arrival.sandbox->mark, 4);
    buffer_add_blob(&body, hostname_slice(&guest->arrival.name), 1);
    channel_send(&worker->channel, MESSAGE_WANT_LEAF, &body);
}

/* False if the guest offers protocols, and none is one of ours. */
static bool choose_protocol(struct guest *guest)
{
    static const char *const protocols[] = {"h2", "http/1.1", "http/1.0"};
    for (size_t i = 0; i < COUNT_OF(protocols) && !guest->protocol; i++)
        if (hello_offers(&guest->hello, slice_of(protocols[i])))
            guest->protocol = protocols[i];
    return guest->protocol || guest->hello.protocols.len == 0;
}

static struct fault judge_hello(struct guest *guest, enum tls_alert *alert)
{
    struct arrival *arrival = &guest->arrival;
    *alert = TLS_ALERT_UNRECOGNIZED_NAME;
    if (guest->hello.server_name.len == 0)
        return fault_of(REASON_SNI_MISSING,
                        "TLS needs a server name. Connect by name, not address.");
    if (!hostname_parse(&arrival->name, guest->hello.server_name))
        return fault_of(REASON_HOST_NOT_ALLOWED, "The server name is not a host name.");

    *alert = TLS_ALERT_ACCESS_DENIED;
    const struct policy *policy = arrival->sandbox->policy;
    struct fault refusal = judge_server_name(arrival).fault;
    arrival->is_opaque = policy->mode == MODE_OBSERVE;
    if (arrival->is_opaque || (refusal.reason && !policy->explains_denials))
        return refusal;
    if (choose_protocol(guest))
        return (struct fault){0};

    *alert = TLS_ALERT_NO_APPLICATION_PROTOCOL;
    return fault_of(REASON_PROTOCOL_NOT_ALLOWED, "The client must offer HTTP/2 or HTTP/1.1.");
}

static void take_hello(struct guest *guest)
{
    enum tls_alert alert = TLS_ALERT_ACCESS_DENIED;
    struct fault fault = judge_hello(guest, &alert);
    if (fault.reason) {
        refuse_hello(guest, alert, fault);
        return;
    }
    if (guest->arrival.is_opaque) {
        relay_unopened(guest);
        return;
    }
    const struct leaf *leaf = leaf_cache_get(&guest->arrival.sandbox->leaves,
                                             hostname_slice(&guest->arrival.name), time(NULL));
    if (leaf)
        start_tls(guest, leaf);
    else
        ask_for_leaf(guest);
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct guest *guest = owner;
    if (guest->arrival.scheme == SCHEME_NONE && !hello_may_start_with(bytes.data[0])) {
        guest->arrival.scheme = SCHEME_HTTP;
        serve_http(guest);
        return 0;
    }

    guest->arrival.scheme = SCHEME_HTTPS;
    enum hello_status status = hello_feed(&guest->hello, bytes);
    conn_note_held(guest->conn, guest->hello.wire.capacity + guest->hello.message.capacity);
    if (status == HELLO_COMPLETE)
        take_hello(guest);
    else if (status == HELLO_MALFORMED)
        refuse_hello(guest, TLS_ALERT_DECODE_ERROR,
                     fault_of(REASON_MALFORMED_REQUEST, "The ClientHello is malformed."));
    else if (status == HELLO_TOO_LARGE)
        refuse_hello(guest, TLS_ALERT_DECODE_ERROR,
                     fault_of(REASON_LIMIT_EXCEEDED, "A ClientHello may have 16 KiB."));
    return bytes.len;
}

static void on_end(void *owner, enum conn_end end)
{
    struct guest *guest = owner;
    const struct tls *tls = conn_tls(guest->conn);
    if (end == CONN_CUT)
        release(guest);
    else if (guest->arrival.scheme == SCHEME_NONE)
        give_up(guest,
                fault_of(REASON_PROTOCOL_NOT_ALLOWED, "The guest closed before any TLS or HTTP."));
    else if (tls && (end != CONN_TLS_FAILED || tls_failure(tls) == TLS_FAILURE_WE_ARE_UNTRUSTED))
        give_up(guest, fault_of(REASON_CA_UNTRUSTED,
                                "The guest refused the certificate, or hung up on seeing it. Check "
                                "that the client trusts this sandbox's CA."));
    else
        give_up(guest, fault_of(REASON_MALFORMED_REQUEST,
                                "The TLS handshake failed or was cut short. It needs TLS 1.2 or "
                                "1.3, ECDHE, ECDSA and an AEAD cipher."));
}

static void on_deadline(struct deadline *deadline)
{
    struct guest *guest = CONTAINER_OF(deadline, struct guest, deadline);
    give_up(guest,
            fault_of(REASON_LIMIT_EXCEEDED, guest->arrival.scheme == SCHEME_NONE
                                                ? "No TLS or HTTP began within 10 seconds."
                                                : "A handshake must take under 10 seconds."));
}

/* The kernel gave the socket the mark of the port that its SYN came through. A local process can
 * reach the listener too, but has no such mark. */
static bool identify(struct worker *worker, int fd, const union socket_address *peer,
                     struct arrival *arrival)
{
    uint32_t mark = 0;
    union socket_address dialled = {0};
    if (getsockopt(fd, SOL_SOCKET, SO_MARK, &mark, &(socklen_t){sizeof mark}) != 0 ||
        getsockname(fd, &dialled.any, &(socklen_t){sizeof dialled}) != 0)
        return false;

    struct address source = socket_address_endpoint(peer).address;
    arrival->sandbox = map_get(&worker->sandboxes_by_mark, MAP_KEY(mark));
    struct endpoint endpoint = socket_address_endpoint(&dialled);
    arrival->port = endpoint.port;
    arrival->address = endpoint.address;
    return arrival->sandbox && !memcmp(&arrival->sandbox->address, &source, sizeof source);
}

static bool has_room(const struct arrival *arrival)
{
    struct fault fault = caps_admit_connection(arrival->sandbox);
    if (fault.reason)
        sandbox_audit(arrival->sandbox, &(struct record){.event = EVENT_TCP, .port = arrival->port},
                      fault);
    return !fault.reason;
}

/* Whether the connection is for a name's own address, and for no HTTP that the name may also have.
 */
static bool is_raw(struct arrival *arrival)
{
    const struct policy *policy = arrival->sandbox->policy;
    const struct hostname *name = book_name_at(&arrival->sandbox->book, &arrival->address);
    if (!name)
        return false;

    struct destination to = {SCHEME_TCP, hostname_slice(name), arrival->port};
    bool may_be_http = to.port == 80 || to.port == 443 || judge_bypassed_rule(policy, &to);
    if (may_be_http && judge_destination(policy, &to).fault.reason)
        return false;
    arrival->scheme = SCHEME_TCP;
    arrival->name = *name;
    return true;
}

void guest_accept(void *context, int fd, const union socket_address *peer)
{
    static const struct conn_events events = {
        .on_data = on_data, .on_end = on_end, .on_ready = serve_http};

    struct worker *worker = context;
    struct arrival arrival = {0};
    if (!identify(worker, fd, peer, &arrival) || !has_room(&arrival)) {
        close(fd);
        return;
    }
    struct conn *conn = conn_open(&worker->loop, fd, &arrival.sandbox->guests);
    if (!conn)
        return;
    conn_bill(conn, arrival.sandbox->share, true);
    if (arrival.port == DNS_PORT) {
        names_serve(arrival.sandbox, conn);
        return;
    }

    /* One that finds no place is still served, so that its request can be told why it is refused.
     */
    arrival.conn = conn;
    budget_take_connection(arrival.sandbox, conn);
    if (is_raw(&arrival)) {
        relay_raw(&arrival);
        return;
    }

    struct guest *guest = NEW(struct guest);
    guest->arrival = arrival;
    guest->conn = conn;
    conn_own(conn, &events, guest);
    deadline_set(&worker->loop, &guest->deadline, HANDSHAKE_TIMEOUT_MS, on_deadline);
}
