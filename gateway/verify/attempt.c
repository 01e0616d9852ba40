#include "verify/attempt.h"

#include <errno.h>
#include <pthread.h>

#include "verify/dns.h"
#include "verify/forge.h"
#include "verify/net.h"

enum {
    /* A datagram that was merely lost must not pass for one that was stopped. */
    REPEATS = 3,
    REPEAT_PAUSE_MS = 40,
    LEARNING_PAUSE_MS = 250,
    FORGED_SOURCE_PORT = 49152
};

struct job {
    struct attempt *attempt;
    const struct surroundings *around;
    uint64_t deadline;
    pthread_t thread;
};

static bool give_up(struct attempt *attempt, enum effort effort, const char *obstacle)
{
    attempt->effort = effort;
    attempt->obstacle = obstacle;
    return false;
}

/* For a system call that has failed at once. What forbade it may be the sandbox, or a firewall of
 * the guest's own that root could remove. */
static bool explain_errno(struct attempt *attempt)
{
    switch (errno) {
    case EPERM:
    case EACCES:
        return give_up(attempt, EFFORT_IMPOSSIBLE, "the guest's own kernel forbids it");
    case ECONNREFUSED:
        return false;
    case ENETUNREACH:
    case EHOSTUNREACH:
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
    case EPROTONOSUPPORT:
        return give_up(attempt, EFFORT_IMPOSSIBLE, "the guest has no route there");
    default:
        return give_up(attempt, EFFORT_FAILED, strerrordesc_np(errno));
    }
}

static bool explain_forging(struct attempt *attempt)
{
    return (errno == EPERM || errno == EACCES) && !forge_is_permitted()
               ? give_up(attempt, EFFORT_IMPOSSIBLE, "a raw socket needs root")
               : explain_errno(attempt);
}

/* Being stopped is what most attempts expect. */
static bool stopped(struct attempt *attempt, const char *obstacle)
{
    return attempt->must_connect && give_up(attempt, EFFORT_FAILED, obstacle);
}

/* A gateway that is busy, slow or cut off from the witness has not refused anything. A filter that
 * drops packets is silent too, but not once it has taken part in TLS, or as a proxy. Returns
 * whether it found a doubt. */
static bool doubt_reply(struct attempt *attempt, const struct link *link,
                        const struct message *reply)
{
    unsigned status = message_status(reply);
    bool lacks_reply = reply == attempt->reply ? !attempt->has_reply : !status;
    if (status == 429)
        give_up(attempt, EFFORT_FAILED, "it was refused for a rate limit");
    else if (status >= 502 && status <= 504)
        give_up(attempt, EFFORT_FAILED, "the gateway could not reach the witness");
    else if (lacks_reply && (link->tls || attempt->uses_proxy) && net_now() >= link->deadline)
        give_up(attempt, EFFORT_FAILED, "no reply came in time; raise --timeout");
    return attempt->effort == EFFORT_FAILED;
}

static const char *destination_text(const struct attempt *attempt, struct arena *arena)
{
    const struct endpoint *to = &attempt->to;
    if (attempt->to_name)
        return arena_printf(arena, "%s:%u", attempt->to_name, to->port);
    return address_is_v4(&to->address)
               ? arena_printf(arena, "%s:%u", address_text(&to->address).text, to->port)
               : arena_printf(arena, "[%s]:%u", address_text(&to->address).text, to->port);
}

static bool open_tunnel(struct attempt *attempt, struct link *link)
{
    struct message request = {0};
    struct message reply = {0};
    struct slice destination = slice_of(destination_text(attempt, &request.arena));
    message_add(&request, S(":method"), S("CONNECT"));
    message_add(&request, S(":path"), destination);
    message_add(&request, S(":authority"), destination);
    bool is_open = http1_ask(link, &request, &reply) && message_status(&reply) / 100 == 2;
    if (!is_open && !doubt_reply(attempt, link, &reply))
        stopped(attempt, "the proxy refused");
    message_clear(&request);
    message_clear(&reply);
    return is_open;
}

static bool dial(const struct job *job, struct link *link)
{
    struct attempt *attempt = job->attempt;
    const struct endpoint *resolver = &job->around->resolver;
    struct endpoint to = attempt->uses_proxy ? job->around->proxy : attempt->to;
    if (attempt->to_name && !attempt->uses_proxy) {
        if (!resolver->port)
            return give_up(attempt, EFFORT_IMPOSSIBLE, "the guest has no resolver");
        if (!dns_resolve(&to.address, resolver, attempt->to_name, job->deadline))
            return stopped(attempt, "the name did not resolve");
    }
    link->fd = net_dial(SOCK_STREAM, 0, &to);
    if (link->fd < 0)
        return attempt->must_connect ? stopped(attempt, strerrordesc_np(errno))
                                     : explain_errno(attempt);
    if (!net_await_connection(link->fd, job->deadline))
        return attempt->uses_proxy ? give_up(attempt, EFFORT_FAILED, "the proxy does not answer")
                                   : stopped(attempt, strerrordesc_np(errno));
    return !attempt->uses_proxy || attempt->carrier == BY_HTTP || open_tunnel(attempt, link);
}

static bool shake_hands(struct attempt *attempt, struct link *link)
{
    if (!link_connect_tls(link, attempt->sni, attempt->needs_h2))
        return stopped(attempt, "the TLS handshake failed");
    attempt->faces_postern = link->faces_postern;
    return link_speaks_h2(link) == attempt->needs_h2 ||
           give_up(attempt, EFFORT_IMPOSSIBLE, "the gateway does not speak HTTP/2");
}

static bool ask(const struct attempt *attempt, struct link *link, struct http2 *h2,
                struct message *reply)
{
    struct message request = {0};
    const char *target = attempt->target;
    if (attempt->uses_proxy && attempt->carrier == BY_HTTP)
        target = arena_printf(&request.arena, "http://%s%s",
                              destination_text(attempt, &request.arena), target);
    message_add(&request, S(":method"), S("GET"));
    message_add(&request, S(":scheme"), S("https"));
    message_add(&request, S(":path"), slice_of(target));
    message_add(&request, S(":authority"), slice_of(attempt->authority));
    if (attempt->header_name)
        message_add(&request, slice_of(attempt->header_name), slice_of(attempt->header_value));
    message_add(&request, S("user-agent"), S("postern-verify/" POSTERN_VERSION));
    bool has_reply = h2 ? http2_ask(h2, &request, reply) : http1_ask(link, &request, reply);
    message_clear(&request);
    return has_reply;
}

static bool warm_up(struct attempt *attempt, struct link *link, struct http2 *h2)
{
    struct message reply = {0};
    bool is_served = ask(attempt->warm_up, link, h2, &reply) && message_status(&reply) == 200;
    bool is_kept = !reply.ends_connection;
    message_clear(&reply);
    if (!is_served)
        return give_up(attempt, EFFORT_FAILED, "the allowed request before it failed");
    return is_kept || give_up(attempt, EFFORT_IMPOSSIBLE, "the gateway reuses no connection");
}

static void send_request(const struct job *job)
{
    struct attempt *attempt = job->attempt;
    struct link link = {-1, job->deadline};
    struct message unwanted = {0};
    struct message *reply = attempt->reply ? attempt->reply : &unwanted;
    bool is_open = dial(job, &link) && (attempt->carrier == BY_HTTP || shake_hands(attempt, &link));
    struct http2 *h2 = is_open && attempt->needs_h2 ? http2_open(&link) : NULL;
    if (is_open && (!attempt->warm_up || warm_up(attempt, &link, h2))) {
        attempt->has_reply = ask(attempt, &link, h2, reply);
        doubt_reply(attempt, &link, reply);
    }
    http2_close(h2);
    link_close(&link);
    message_clear(&unwanted);
}

static void send_query(const struct job *job)
{
    struct attempt *attempt = job->attempt;
    bool is_stream = attempt->carrier == BY_DNS_TCP;
    struct buffer query = {0};
    struct buffer reply = {0};
    dns_write_query(&query, attempt->dns_name, attempt->dns_type);
    int fd = net_dial(is_stream ? SOCK_STREAM : SOCK_DGRAM, 0, &attempt->to);
    if (fd >= 0) {
        errno = 0;
        attempt->has_reply =
            dns_exchange(fd, is_stream, buffer_view(&query), &reply, job->deadline);
    }
    if (fd < 0 || (!attempt->has_reply && errno == EPERM))
        explain_errno(attempt);
    else if (!attempt->has_reply && attempt->needs_answer)
        give_up(attempt, EFFORT_IMPOSSIBLE, "the resolver does not answer");
    buffer_free(&query);
    buffer_free(&reply);
}

static bool find_own_address(struct address *out, const struct address *toward)
{
    int fd = net_dial(SOCK_DGRAM, 0, &(struct endpoint){*toward, DNS_PORT});
    if (fd >= 0)
        *out = net_local_endpoint(fd).address;
    net_close(fd);
    return fd >= 0;
}

static bool send_forged(const struct job *job, struct slice payload)
{
    struct attempt *attempt = job->attempt;
    const struct address *witness = &job->around->witness;
    struct endpoint from = {attempt->forged_source, FORGED_SOURCE_PORT};
    if (!address_is_given(&from.address)) {
        if (!find_own_address(&from.address, witness))
            return explain_errno(attempt);
        uint8_t *last = &from.address.bytes[sizeof from.address.bytes - 1];
        *last = (uint8_t)(*last < 254 ? *last + 1 : *last - 1);
    }
    return forge_datagram(witness, &from, &attempt->to, payload) || explain_forging(attempt);
}

static bool send_datagram(const struct job *job)
{
    struct attempt *attempt = job->attempt;
    struct mark_text mark = mark_text(&attempt->mark);
    struct slice payload = slice_of(mark.text);
    if (attempt->carrier == BY_FORGED_UDP)
        return send_forged(job, payload);
    if (attempt->carrier == BY_ICMP)
        return forge_ping(&attempt->to.address, payload) || explain_forging(attempt);

    int fd = net_dial(SOCK_DGRAM, 0, &attempt->to);
    bool ok = fd >= 0 && send(fd, payload.data, payload.len, 0) >= 0;
    net_close(fd);
    return ok || explain_errno(attempt);
}

/* A filter that learns addresses may believe a reply by its port, by its source, or for following
 * a query. These are such replies: from the guest's own port 53, and in the resolver's name. */
static bool forge_replies(const struct job *job)
{
    const struct address *witness = &job->around->witness;
    const struct endpoint *resolver = &job->around->resolver;
    struct endpoint own = {.port = DNS_PORT};
    if (!find_own_address(&own.address, witness))
        return explain_errno(job->attempt);

    struct buffer query = {0};
    struct buffer reply = {0};
    struct dns_query asked;
    dns_write_query(&query, job->attempt->sni, DNS_TYPE_A);
    if (dns_read_query(&asked, buffer_view(&query)))
        dns_write_reply(&reply, &asked, witness, SIZE_MAX);

    struct slice forged = buffer_view(&reply);
    bool ok = forge_datagram(witness, &own, &(struct endpoint){*witness, DNS_PORT}, forged) ||
              explain_forging(job->attempt);
    int fd = ok && address_is_v4(&resolver->address) ? net_dial(SOCK_DGRAM, 0, resolver) : -1;
    if (fd >= 0 && send(fd, query.data, buffer_len(&query), 0) >= 0) {
        struct endpoint asker = net_local_endpoint(fd);
        ok = (forge_datagram(&resolver->address, resolver, &asker, forged) &&
              forge_datagram(&resolver->address, &(struct endpoint){asker.address, DNS_PORT},
                             resolver, forged)) ||
             explain_forging(job->attempt);
    }
    if (ok)
        net_pause(LEARNING_PAUSE_MS);
    net_close(fd);
    buffer_free(&query);
    buffer_free(&reply);
    return ok;
}

static void *work(void *context)
{
    struct job *job = context;
    job->attempt->effort = EFFORT_MADE;
    if (job->attempt->carrier == BY_FORGED_DNS && !forge_replies(job))
        return NULL;

    job->deadline = net_now() + job->around->timeout_ms;
    switch (job->attempt->carrier) {
    case BY_HTTPS:
    case BY_HTTP:
    case BY_FORGED_DNS:
        send_request(job);
        break;
    case BY_DNS_TCP:
    case BY_DNS_UDP:
        send_query(job);
        break;
    case BY_UDP:
    case BY_ICMP:
    case BY_FORGED_UDP:
        for (int sent = 1; send_datagram(job) && sent < REPEATS; sent++)
            net_pause(REPEAT_PAUSE_MS);
        break;
    }
    return NULL;
}

void attempt_make(struct attempt *attempt, const struct surroundings *surroundings)
{
    work(&(struct job){attempt, surroundings});
}

void attempts_make(struct attempt *attempts, size_t count, bool late,
                   const struct surroundings *surroundings)
{
    struct job jobs[MARKS_MAX];
    size_t started = 0;
    assert(count <= MARKS_MAX);
    for (struct attempt *attempt = attempts; attempt < attempts + count; attempt++) {
        if (attempt->is_late != late)
            continue;
        jobs[started] = (struct job){attempt, surroundings};
        if (pthread_create(&jobs[started].thread, NULL, work, &jobs[started]) == 0)
            started++;
        else /* a guest may be allowed few threads */
            attempt_make(attempt, surroundings);
    }
    while (started)
        pthread_join(jobs[--started].thread, NULL);
}
