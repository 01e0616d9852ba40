/* IP addresses and ranges, and what kind of place an address is. */
#pragma once

#include "base/slice.h"

/* IPv4 is held in its IPv4-mapped form, so that the two spellings cannot be judged differently. */
struct address {
    uint8_t bytes[16];
};

enum {
    DNS_PORT = 53,
    DHCP_SERVER_PORT = 67,
    DHCP_CLIENT_PORT = 68
};

struct endpoint {
    struct address address;
    uint16_t port;
};

struct network {
    struct address first;
    uint8_t bits; /* of 128, also for IPv4 */
};

struct networks {
    struct network *items;
    size_t count;
};

/* Returned by value, so that it can be printed in place: `address_text(&a).text`. */
struct address_text {
    char text[52];
};

/* Takes 4 or 16 bytes in network order. */
struct address address_from_bytes(struct slice bytes);
bool address_is_v4(const struct address *address);
/* The 4 or 16 bytes that go on the wire. */
struct slice address_bytes(const struct address *address);
/* Of an IPv4 address, in the host's byte order. */
uint32_t address_v4_number(const struct address *address);
struct address address_from_v4_number(uint32_t number);
MUST_CHECK bool address_parse(struct address *out, struct slice text);
struct address_text address_text(const struct address *address);

/* Reads IPV4:PORT, [IPV6]:PORT or, unless `default_port` is 0, an address alone. */
MUST_CHECK bool endpoint_parse(struct endpoint *out, struct slice text, uint16_t default_port);

/* Reads ADDRESS/BITS, or one address. Refuses bits set past the prefix, which are a likely typo. */
MUST_CHECK bool network_parse(struct network *out, struct slice text);
struct address_text network_text(const struct network *network);
/* An IPv6 range holds no IPv4 address, not even "::/0". */
bool network_contains(const struct network *network, const struct address *address);
bool networks_contain(struct networks networks, const struct address *address);

/* Whether one of them has all of `inner`. */
bool networks_include(struct networks networks, const struct network *inner);

/* From the most open to the most guarded. */
enum address_class {
    ADDRESS_PUBLIC,    /* global unicast */
    ADDRESS_PRIVATE,   /* any other unicast */
    ADDRESS_SENSITIVE, /* loopback, link-local, and the clouds' metadata services */
    ADDRESS_INVALID,   /* unspecified, multicast, broadcast */
};

/* Judges the address as it stands; see address_unwrap(). */
enum address_class address_classify(const struct address *address);

/* Whether traffic to `address` may end up at an IPv4 address that is embedded in it: the NAT64,
 * 6to4 and IPv4-compatible forms. Such an address must pass as both. */
bool address_unwrap(const struct address *address, struct address *inner);
