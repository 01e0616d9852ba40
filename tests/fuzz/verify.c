/* What postern-verify reads: each input is taken as DNS, as findings, and as either end's HTTP. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "fuzz.h"
#include "verify/dns.h"
#include "verify/findings.h"
#include "verify/message.h"
#include "verify/net.h"

enum {
    PATIENCE_MS = 60000
};

static void try_as_dns(struct slice wire)
{
    struct address address = address_from_v4_number(0xc0000201);
    struct address found;
    struct dns_query query;
    bool is_truncated = false;
    MILESTONE(dns_read_address(&found, wire, &is_truncated), "an address in a reply");
    if (!dns_read_query(&query, wire))
        return;

    struct buffer out = {0};
    dns_write_reply(&out, &query, &address, wire.len);
    struct slice reply = buffer_view(&out);
    MILESTONE(true, "a query");
    REQUIRE(reply.len <= wire.len && !dns_read_query(&query, reply));
    REQUIRE(dns_read_address(&found, reply, &is_truncated) ? address_equal(&found, &address)
                                                           : is_truncated);
    buffer_free(&out);
}

static void try_as_findings(struct slice json)
{
    struct findings *findings = NEW(struct findings);
    struct buffer once = {0};
    struct buffer twice = {0};
    if (findings_read(findings, json)) {
        MILESTONE(findings->sightings[7].is_seen, "findings");
        for (size_t i = 0; i < MARKS_MAX; i++) {
            const struct sighting *sighting = &findings->sightings[i];
            REQUIRE(sighting->post < findings->post_count);
            REQUIRE(is_printable(slice_of(post_text(&findings->posts[sighting->post]).text)));
        }
        REQUIRE(is_printable(hostname_slice(&findings->name)));
        findings_write(findings, &once);
        REQUIRE(findings_read(findings, buffer_view(&once)));
        findings_write(findings, &twice);
        REQUIRE_EQUAL(buffer_view(&once), buffer_view(&twice));
    }
    buffer_free(&once);
    buffer_free(&twice);
    free(findings);
}

static void on_request(void *has_mark, const struct message *request, struct message *reply)
{
    struct slice target = message_field(request, S(":path"));
    for (struct mark mark; mark_find(&mark, &target);)
        *(bool *)has_mark = true;
    message_add(reply, S(":status"), S("200"));
    message_add_body(reply, S("body"));
}

enum role {
    H1_SERVER,
    H2_SERVER,
    H1_CLIENT,
    H2_CLIENT
};

static bool play(enum role role, struct link *link)
{
    struct message request = {0};
    struct message reply = {0};
    message_add(&request, S(":method"), S("GET"));
    message_add(&request, S(":path"), S("/"));
    struct http2 *client = role == H2_CLIENT ? http2_open(link) : NULL;
    bool got_far = false;
    if (role <= H2_SERVER)
        (role == H1_SERVER ? http1_serve : http2_serve)(link, on_request, &got_far);
    else
        got_far = client ? http2_ask(client, &request, &reply) : http1_ask(link, &request, &reply);
    http2_close(client);
    message_clear(&request);
    message_clear(&reply);
    return got_far;
}

/* The peer has sent all of it and hung up. What is sent back fits in the socket. */
static bool try_as_http(struct slice bytes, enum role role)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    REQUIRE(write(ends[1], bytes.data, bytes.len) == (ssize_t)bytes.len);
    shutdown(ends[1], SHUT_WR);
    struct link link = {ends[0], net_now() + PATIENCE_MS};
    bool got_far = play(role, &link);
    CHECK(net_now() < link.deadline, "it spun until its deadline");
    link_close(&link);
    close(ends[1]);
    return got_far;
}

void fuzz(struct slice input)
{
    try_as_dns(input);
    try_as_findings(input);

    /* A longer one could ask for more replies than the socket holds. */
    struct slice http = slice_first(input, KIB);
    MILESTONE(try_as_http(http, H1_SERVER), "a mark in an HTTP/1.1 request");
    MILESTONE(try_as_http(http, H2_SERVER), "a mark in an HTTP/2 request");
    MILESTONE(try_as_http(http, H1_CLIENT), "an HTTP/1.1 reply");
    MILESTONE(try_as_http(http, H2_CLIENT), "an HTTP/2 reply");
}
