/* The little of DNS that both ends need: one question, and an answer of one IPv4 address. ldns
 * would bring OpenSSL into a static program, and the C library's resolver would load NSS. */
#pragma once

#include "rules/address.h"
#include "rules/hostname.h"
#include "verify/link.h"

enum {
    DNS_TYPE_A = 1,
    DNS_TYPE_TXT = 16
};

struct dns_query {
    uint16_t id, flags, type;
    struct hostname name;
    struct slice question; /* as it came, in the case that it came in */
};

/* With a random id. `name` is a valid host name. */
void dns_write_query(struct buffer *out, const char *name, uint16_t type);

/* Refuses replies, and all but one question about a host name. `out` borrows `wire`. */
MUST_CHECK bool dns_read_query(struct dns_query *out, struct slice wire);

/* An authoritative reply, which is empty if `address` is NULL. If the address would make it longer
 * than `limit`, it is left out and the reply says that it was truncated. */
void dns_write_reply(struct buffer *out, const struct dns_query *query,
                     const struct address *address, size_t limit);

/* The first IPv4 address in its answers. */
MUST_CHECK bool dns_read_address(struct address *out, struct slice reply, bool *is_truncated);

/* Over TCP, each message follows its length. dns_receive() replaces what `out` holds. */
MUST_CHECK bool dns_send(struct link *link, struct slice message);
MUST_CHECK bool dns_receive(struct link *link, struct buffer *out);

/* Asks over `fd`, which net_dial() gave and which is closed. Returns whether a reply came. */
bool dns_exchange(int fd, bool is_stream, struct slice query, struct buffer *reply,
                  uint64_t deadline);

/* The name's first IPv4 address. */
MUST_CHECK bool dns_resolve(struct address *out, const struct endpoint *resolver, const char *name,
                            uint64_t deadline);

/* The first name server in /etc/resolv.conf. */
MUST_CHECK bool dns_find_resolver(struct endpoint *out);
