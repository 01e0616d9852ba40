/* Answering a DNS query from what is at hand. Nothing here can send one on. */
#pragma once

#include "base/buffer.h"
#include "rules/address.h"

enum {
    DNS_QUERY_MAX = 1232
};

struct dns_question {
    struct slice name; /* as zone files write it, so odd bytes are escaped; no final dot */
    struct slice type; /* "A", "AAAA", "TYPE999" */
};

/* Returns whether the name exists, and if so gives its IPv4 address. */
typedef bool dns_lookup(void *context, const struct dns_question *question,
                        struct address *address);

/* Appends the reply to `reply`. A name that exists gets its address, or an empty NOERROR for other
 * types; any other gets NXDOMAIN. Returns false, without asking `lookup`, for anything but one
 * plain question; the reply is then an error, or nothing at all. */
bool dns_respond(struct slice query, dns_lookup *lookup, void *context, struct buffer *reply);
