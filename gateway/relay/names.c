#include "relay/names.h"

#include <stdalign.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "dns/responder.h"
#include "relay/caps.h"

#define TCP_BACKLOG_MAX (16 * KIB)

enum {
    DATAGRAMS_PER_TURN = 32,
    TCP_IDLE_MS = 10000
};

static bool look_up(void *context, const struct dns_question *question, struct address *address)
{
    struct sandbox *sandbox = context;
    struct hostname name;
    bool is_host = hostname_parse(&name, question->name);
    struct slice host = is_host ? hostname_slice(&name) : question->name;
    struct verdict verdict = judge_name(sandbox->policy, is_host ? host : S(""));
    struct fault fault = verdict.fault;

    /* The policy's sentence speaks of schemes and ports, which a query does not have. */
    struct record record = {.event = EVENT_DNS,
                            .host = host,
                            .qtype = question->type,
                            .would_deny = slice_of(reason_info(verdict.waived)->code)};
    sandbox_audit(
        sandbox, &record,
        fault_of(fault.reason, fault.reason ? "The policy does not allow this name." : NULL));
    *address = book_address_of(&sandbox->book, host);
    return !fault.reason || (is_host && sandbox->policy->explains_denials);
}

static void audit_malformed(struct sandbox *sandbox)
{
    sandbox_audit(sandbox, &(struct record){.event = EVENT_DNS},
                  fault_of(REASON_MALFORMED_REQUEST, "This is not a DNS query of one question."));
}

static void answer(struct sandbox *sandbox, struct slice query, struct buffer *reply)
{
    if (!dns_respond(query, look_up, sandbox, reply))
        audit_malformed(sandbox);
}

/* False when there was no datagram. */
static bool answer_datagram(struct worker *worker, int fd)
{
    char query[DNS_QUERY_MAX + 1];
    alignas(struct cmsghdr) char
        control[CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct in_pktinfo))];
    union socket_address peer;
    struct iovec bytes = {query, sizeof query};
    struct msghdr message = {&peer, sizeof peer, &bytes, 1, control, sizeof control, 0};

    ssize_t len = recvmsg(fd, &message, 0);
    struct cmsghdr *header = len < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_level == IPPROTO_UDP) /* the size that it was to be cut to */
        header = CMSG_NXTHDR(&message, header);
    if (!header || header->cmsg_type != IP_PKTINFO)
        return len >= 0;
    message.msg_control = header;
    message.msg_controllen = header->cmsg_len;

    /* The bridge lets in no source but a port's own, and only it has this index. */
    struct in_pktinfo *route = (void *)CMSG_DATA(header);
    struct address source = socket_address_endpoint(&peer).address;
    struct sandbox *sandbox = map_get(&worker->sandboxes_by_address, MAP_KEY(source));
    if (!sandbox || (uint32_t)route->ipi_ifindex != worker->settings.bridge_index)
        return true;

    struct buffer reply = {0};
    answer(sandbox, slice_make(query, (size_t)len), &reply);
    route->ipi_spec_dst = route->ipi_addr; /* the reply comes from the address that was asked */
    bytes = (struct iovec){reply.data, buffer_len(&reply)};
    if (bytes.iov_len)
        sendmsg(fd, &message, 0);
    buffer_free(&reply);
    return true;
}

static void on_datagrams(void *context, int events)
{
    (void)events;
    struct worker *worker = context;
    for (int i = 0; i < DATAGRAMS_PER_TURN; i++)
        if (!answer_datagram(worker, relay_fd(worker->index, WORKER_FD_DNS)))
            break;
}

bool names_listen(struct worker *worker)
{
    worker->dns = watch_open(&worker->loop, relay_fd(worker->index, WORKER_FD_DNS), UV_READABLE,
                             on_datagrams, worker);
    return worker->dns != NULL;
}

struct session {
    struct sandbox *sandbox;
    struct conn *conn;
    struct deadline idle;
};

static void close_session(struct session *session)
{
    conn_close(session->conn, CONN_CLOSE);
    deadline_clear(&session->idle);
    free(session);
}

static void on_idle(struct deadline *deadline)
{
    close_session(CONTAINER_OF(deadline, struct session, idle));
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct session *session = owner;
    struct slice rest = bytes;
    while (conn_backlog(session->conn) < TCP_BACKLOG_MAX) {
        struct cursor in = cursor_over(rest);
        size_t len = cursor_number(&in, 2);
        if (len > DNS_QUERY_MAX) {
            audit_malformed(session->sandbox);
            close_session(session);
            return bytes.len;
        }
        struct slice query = cursor_bytes(&in, len);
        if (in.failed)
            return bytes.len - rest.len;
        rest = in.rest;

        struct buffer reply = {0};
        struct fault fault = caps_take_query(session->sandbox);
        if (fault.reason)
            sandbox_audit(session->sandbox, &(struct record){.event = EVENT_DNS}, fault);
        else
            answer(session->sandbox, query, &reply);
        if (buffer_len(&reply) == 0) {
            close_session(session);
            return bytes.len;
        }
        buffer_add_blob(conn_output(session->conn), buffer_view(&reply), 2);
        buffer_free(&reply);
        deadline_set(conn_loop(session->conn), &session->idle, TCP_IDLE_MS, on_idle);
    }
    conn_pause(session->conn);
    return bytes.len - rest.len;
}

static void on_drained(void *owner)
{
    conn_resume(((struct session *)owner)->conn);
}

static void on_end(void *owner, enum conn_end end)
{
    (void)end;
    close_session(owner);
}

void names_serve(struct sandbox *sandbox, struct conn *conn)
{
    static const struct conn_events events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_drained};

    struct session *session = NEW(struct session);
    *session = (struct session){.sandbox = sandbox, .conn = conn};
    conn_own(conn, &events, session);
    deadline_set(conn_loop(conn), &session->idle, TCP_IDLE_MS, on_idle);
}
