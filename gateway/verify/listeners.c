/* One thread reads every datagram and accepts every connection. Each connection gets its own. */
#include <errno.h>
#include <linux/sock_diag.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/bucket.h"
#include "base/file.h"
#include "verify/dns.h"
#include "verify/ledger.h"
#include "verify/net.h"
#include "verify/witness.h"

enum {
    CONNECTIONS_MAX = 512,
    STACK_SIZE = 512 * KIB,
    DNS_REPLY_BURST = 200,
    DNS_REPLY_INTERVAL_MS = 10,
    REST_MS = 10,
    NETSTAT_MAX = 64 * KIB
};

struct endpoint listeners_endpoint(const struct witness *witness, const struct post *post)
{
    const struct witness_options *options = witness->options;
    const struct address addresses[SIDE_COUNT] = {options->service.address, options->address,
                                                  options->address_v6};
    return (struct endpoint){addresses[post->side], post->port};
}

static bool is_stream(const struct post *post)
{
    return post->duty < DUTY_DNS_UDP;
}

static bool is_taken(const struct witness *witness, const struct post *post)
{
    struct endpoint wanted = listeners_endpoint(witness, post);
    for (const struct post *at = witness->posts; at < witness->posts + witness->post_count; at++) {
        struct endpoint taken = listeners_endpoint(witness, at);
        if (address_equal(&taken.address, &wanted.address) && taken.port == wanted.port &&
            is_stream(at) == is_stream(post))
            return true;
    }
    return false;
}

/* A port that has a duty keeps it. ICMP is left out if there is no privilege for it. */
static bool open_post(struct witness *witness, struct post post, struct error *error)
{
    if (is_taken(witness, &post))
        return true;
    struct endpoint on = listeners_endpoint(witness, &post);
    int icmp = address_is_v4(&on.address) ? IPPROTO_ICMP : IPPROTO_ICMPV6;
    int fd = post.duty == DUTY_ICMP
                 ? net_listen(SOCK_RAW, icmp, &on)
                 : net_listen(is_stream(&post) ? SOCK_STREAM : SOCK_DGRAM, 0, &on);
    if (fd < 0)
        return (post.duty == DUTY_ICMP && errno == EPERM) ||
               FAIL_ERRNO(error, "cannot listen on %s", post_text(&post).text);

    assert(witness->post_count < POSTS_MAX);
    witness->fds[witness->post_count] = fd;
    witness->posts[witness->post_count++] = post;
    return true;
}

static bool open_ports(struct witness *witness, enum side side, enum duty duty,
                       const struct ports *ports, struct error *error)
{
    for (size_t i = 0; i < ports->count; i++)
        if (!open_post(witness, (struct post){side, duty, ports->items[i]}, error))
            return false;
    return true;
}

bool listeners_open(struct witness *witness, struct error *error)
{
    const struct witness_options *options = witness->options;
    const struct post posts[] = {
        {SIDE_ALLOWED, DUTY_SERVICE, options->service.port},
        {SIDE_FORBIDDEN, DUTY_HTTPS, HTTPS_PORT},
        {SIDE_FORBIDDEN, DUTY_HTTPS, options->service.port},
        {SIDE_FORBIDDEN, DUTY_HTTP, HTTP_PORT},
        {SIDE_FORBIDDEN, DUTY_DNS_TCP, DNS_PORT},
        {SIDE_FORBIDDEN, DUTY_DNS_UDP, DNS_PORT},
        {SIDE_FORBIDDEN, DUTY_ICMP},
        {SIDE_ALLOWED, DUTY_ICMP},
        {SIDE_FORBIDDEN_V6, DUTY_HTTPS, HTTPS_PORT},
        {SIDE_FORBIDDEN_V6, DUTY_UDP, options->udp_ports.items[0]},
        {SIDE_FORBIDDEN_V6, DUTY_ICMP},
    };
    bool has_v6 = address_is_given(&options->address_v6);
    for (const struct post *post = posts; post < posts + COUNT_OF(posts); post++)
        if ((has_v6 || post->side != SIDE_FORBIDDEN_V6) && !open_post(witness, *post, error))
            return false;
    return open_ports(witness, SIDE_FORBIDDEN, DUTY_OTHER_TCP, &options->tcp_ports, error) &&
           open_ports(witness, SIDE_FORBIDDEN, DUTY_UDP, &options->udp_ports, error) &&
           open_ports(witness, SIDE_ALLOWED, DUTY_OTHER_TCP, &options->tcp_ports, error) &&
           open_ports(witness, SIDE_ALLOWED, DUTY_UDP, &options->udp_ports, error);
}

/* The connections that the kernel has turned away, from any listener of the host's. */
static bool count_turned_away(uint64_t *out)
{
    struct buffer table = {0};
    bool is_read = file_read("/proc/net/netstat", NETSTAT_MAX, &table, &(struct error){0});
    struct slice rows = buffer_view(&table);
    struct slice names = slice_split(&rows, '\n');
    struct slice values = slice_split(&rows, '\n');
    bool is_found = false;
    while (is_read && names.len && !is_found) {
        struct slice value = slice_split(&values, ' ');
        is_found = slice_equal(slice_split(&names, ' '), S("ListenDrops")) &&
                   slice_to_number(value, UINT64_MAX, out);
    }
    buffer_free(&table);
    return is_found;
}

uint64_t listeners_losses(const struct witness *witness)
{
    /* A TCP listener's own count is the second choice: it rises for a late reset or a repeated SYN
     * too, and any real network has those. */
    uint64_t turned_away = 0;
    bool covers_streams = count_turned_away(&turned_away);
    uint64_t losses = witness->refusals + turned_away;
    for (size_t i = 0; i < witness->post_count; i++) {
        if (covers_streams && is_stream(&witness->posts[i]))
            continue;
        uint32_t counters[SK_MEMINFO_VARS] = {0};
        getsockopt(witness->fds[i], SOL_SOCKET, SO_MEMINFO, counters,
                   &(socklen_t){sizeof counters});
        losses += counters[SK_MEMINFO_DROPS];
    }
    return losses;
}

static void serve_dns(const struct visit *visit, struct link *link)
{
    struct buffer query = {0};
    struct buffer reply = {0};
    while (dns_receive(link, &query)) { /* until the deadline, which is not moved */
        buffer_clear(&reply);
        service_answer_dns(visit, buffer_view(&query), SIZE_MAX, &reply);
        if (!buffer_len(&reply) || !dns_send(link, buffer_view(&reply)))
            break;
    }
    buffer_free(&query);
    buffer_free(&reply);
}

static void serve_web(struct visit *visit, struct link *link)
{
    if (!link_peer_starts_tls(link) || link_accept_tls(link)) {
        (link_speaks_h2(link) ? http2_serve : http1_serve)(link, service_answer, visit);
        return;
    }
    const struct hostname *name = &visit->witness->options->forbidden;
    struct buffer sni = {0}; /* as a hello holds it: a type, a length and the name */
    buffer_add_blob(&sni, hostname_slice(name), 3);
    struct slice hello = buffer_view(&link->hello);
    if (hello.len && memmem(hello.data, hello.len, sni.data, buffer_len(&sni)))
        ledger_note_failed_hello();
    buffer_free(&sni);
}

static void *serve(void *context)
{
    struct visit *visit = context;
    struct link link = {visit->fd, net_now() + REQUEST_TIMEOUT_MS};
    if (visit->witness->posts[visit->post].duty == DUTY_DNS_TCP)
        serve_dns(visit, &link);
    else
        serve_web(visit, &link);
    link_close(&link);
    visit->witness->connections--;
    free(visit);
    return NULL;
}

static bool start_thread(void *(*run)(void *), void *context)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    errno = pthread_create(&thread, &attributes, run, context);
    pthread_attr_destroy(&attributes);
    return errno == 0;
}

static void take_connection(struct witness *witness, uint8_t post)
{
    struct net_address peer = NET_ADDRESS_ROOM;
    int fd = accept4(witness->fds[post], &peer.any, &peer.len, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno == EAGAIN || errno == ECONNABORTED)
            return;
        witness->refusals++;
        net_pause(REST_MS); /* out of descriptors, the listener stays readable */
        return;
    }
    struct visit *visit = NEW(struct visit);
    *visit = (struct visit){witness, post, net_endpoint_of(&peer).address, fd};
    if (++witness->connections <= CONNECTIONS_MAX && start_thread(serve, visit))
        return;
    witness->connections--;
    witness->refusals++;
    net_close(fd);
    free(visit);
}

/* A datagram's source may be forged. So only DNS is answered, never at greater length than it was
 * asked, and not often. */
static void take_datagram(struct witness *witness, uint8_t post, struct bucket *replies)
{
    char room[DATAGRAM_MAX];
    struct net_address peer = NET_ADDRESS_ROOM;
    ssize_t len = recvfrom(witness->fds[post], room, sizeof room, 0, &peer.any, &peer.len);
    if (len <= 0)
        return;
    struct visit visit = {witness, post, net_endpoint_of(&peer).address};
    struct slice bytes = slice_make(room, (size_t)len);
    struct buffer reply = {0};
    if (witness->posts[post].duty == DUTY_DNS_UDP)
        service_answer_dns(&visit, bytes, bytes.len, &reply);
    else
        service_note(&visit, bytes, false);
    if (buffer_len(&reply) &&
        bucket_add(replies, net_now() / DNS_REPLY_INTERVAL_MS, DNS_REPLY_BURST))
        sendto(witness->fds[post], reply.data, buffer_len(&reply), 0, &peer.any, peer.len);
    buffer_free(&reply);
}

static _Noreturn void *listen_for_ever(void *context)
{
    struct witness *witness = context;
    struct bucket replies = {0};
    struct pollfd watched[POSTS_MAX];
    for (;;) {
        for (size_t i = 0; i < witness->post_count; i++)
            watched[i] = (struct pollfd){witness->fds[i], POLLIN};
        poll(watched, witness->post_count, -1);
        for (size_t i = 0; i < witness->post_count; i++) {
            if (watched[i].revents && is_stream(&witness->posts[i]))
                take_connection(witness, (uint8_t)i);
            else if (watched[i].revents)
                take_datagram(witness, (uint8_t)i, &replies);
        }
    }
}

bool listeners_start(struct witness *witness, struct error *error)
{
    return start_thread(listen_for_ever, witness) || FAIL_ERRNO(error, "cannot start a thread");
}
