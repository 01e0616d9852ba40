#include "rules/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/cursor.h"

enum {
    V4_OFFSET = 12,
    V4_PREFIX_BITS = 96
};

// clang-format off
#define V4(a, b, c, d, bits) {{{[10] = 0xff, 0xff, a, b, c, d}}, V4_PREFIX_BITS + (bits)}
#define V6(bits, ...)        {{{__VA_ARGS__}}, bits}
// clang-format on

/* From IANA's special-purpose address registries. The first match decides. */
static const struct {
    struct network network;
    enum address_class class;
} classes[] = {
    {V4(0, 0, 0, 0, 8), ADDRESS_INVALID},
    {V4(224, 0, 0, 0, 4), ADDRESS_INVALID},
    {V4(255, 255, 255, 255, 32), ADDRESS_INVALID},
    {V4(127, 0, 0, 0, 8), ADDRESS_SENSITIVE},
    {V4(169, 254, 0, 0, 16), ADDRESS_SENSITIVE},
    {V4(100, 100, 100, 200, 32), ADDRESS_SENSITIVE}, /* Alibaba Cloud metadata */
    {V4(168, 63, 129, 16, 32), ADDRESS_SENSITIVE},   /* Azure's host agent */
    {V4(192, 0, 0, 192, 32), ADDRESS_SENSITIVE},     /* Oracle Cloud metadata */
    {V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {V4(100, 64, 0, 0, 10), ADDRESS_PRIVATE},
    {V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE},
    {V4(192, 0, 0, 0, 24), ADDRESS_PRIVATE},
    {V4(192, 0, 2, 0, 24), ADDRESS_PRIVATE},
    {V4(192, 88, 99, 0, 24), ADDRESS_PRIVATE},
    {V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE},
    {V4(198, 18, 0, 0, 15), ADDRESS_PRIVATE},
    {V4(198, 51, 100, 0, 24), ADDRESS_PRIVATE},
    {V4(203, 0, 113, 0, 24), ADDRESS_PRIVATE},
    {V4(240, 0, 0, 0, 4), ADDRESS_PRIVATE},
    {V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},

    {V6(128, 0), ADDRESS_INVALID},
    {V6(8, 0xff), ADDRESS_INVALID},
    {V6(128, [15] = 1), ADDRESS_SENSITIVE},
    {V6(10, 0xfe, 0x80), ADDRESS_SENSITIVE},
    {V6(32, 0xfd, 0x00, 0x0e, 0xc2), ADDRESS_SENSITIVE},                  /* AWS metadata */
    {V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 2, 0x54), ADDRESS_SENSITIVE}, /* Google's */
    {V6(96, 0x00, 0x64, 0xff, 0x9b), ADDRESS_PUBLIC}, /* NAT64: as public as what it wraps */
    {V6(23, 0x20, 0x01), ADDRESS_PRIVATE},
    {V6(32, 0x20, 0x01, 0x0d, 0xb8), ADDRESS_PRIVATE},
    {V6(20, 0x3f, 0xff), ADDRESS_PRIVATE},
    {V6(3, 0x20), ADDRESS_PUBLIC},
};

static const struct {
    struct network network;
    size_t offset;
} wrappers[] = {
    {V6(96, 0x00, 0x64, 0xff, 0x9b), 12},             /* NAT64, RFC 6052 */
    {V6(48, 0x00, 0x64, 0xff, 0x9b, 0x00, 0x01), 12}, /* local NAT64, RFC 8215 */
    {V6(16, 0x20, 0x02), 2},                          /* 6to4, RFC 3056 */
    {V6(96, [8] = 0xff, 0xff), 12},                   /* IPv4-translated, RFC 2765 */
    {V6(96, 0), 12},                                  /* IPv4-compatible, RFC 4291 */
};

static const struct network all_v4 = V4(0, 0, 0, 0, 0);

struct address address_from_bytes(struct slice bytes)
{
    assert(bytes.len == 4 || bytes.len == 16);
    struct address address = all_v4.first;
    memcpy(address.bytes + sizeof address.bytes - bytes.len, bytes.data, bytes.len);
    return address;
}

bool address_is_v4(const struct address *address)
{
    return memcmp(address->bytes, all_v4.first.bytes, V4_OFFSET) == 0;
}

struct slice address_bytes(const struct address *address)
{
    return slice_skip(slice_make(address->bytes, 16), address_is_v4(address) ? V4_OFFSET : 0);
}

uint32_t address_v4_number(const struct address *address)
{
    assert(address_is_v4(address));
    struct cursor bytes = cursor_over(address_bytes(address));
    return (uint32_t)cursor_number(&bytes, 4);
}

struct address address_from_v4_number(uint32_t number)
{
    uint32_t bytes = htonl(number);
    return address_from_bytes(slice_make(&bytes, sizeof bytes));
}

bool address_parse(struct address *out, struct slice text)
{
    char string[INET6_ADDRSTRLEN];
    *out = all_v4.first;
    return slice_to_string(text, string, sizeof string) &&
           (inet_pton(AF_INET, string, out->bytes + V4_OFFSET) == 1 ||
            inet_pton(AF_INET6, string, out->bytes) == 1);
}

struct address_text address_text(const struct address *address)
{
    struct address_text out = {0};
    if (!address_is_v4(address)) {
        inet_ntop(AF_INET6, address->bytes, out.text, sizeof out.text);
        return out;
    }
    /* Each request's record has one, and inet_ntop() would go through printf. */
    for (size_t i = V4_OFFSET, len = 0; i < sizeof address->bytes; i++) {
        struct digits digits;
        struct slice number = slice_of_number(&digits, address->bytes[i], 10);
        if (len)
            out.text[len++] = '.';
        memcpy(out.text + len, number.data, number.len);
        len += number.len;
    }
    return out;
}

bool endpoint_parse(struct endpoint *out, struct slice text, uint16_t default_port)
{
    uint64_t port = default_port;
    bool ok = address_parse(&out->address, text);
    if (!ok) {
        bool is_bracketed = slice_strip_prefix(&text, S("["));
        ok = address_parse(&out->address, slice_split(&text, is_bracketed ? ']' : ':')) &&
             (!is_bracketed || slice_strip_prefix(&text, S(":"))) &&
             slice_to_number(text, UINT16_MAX, &port);
    }
    out->port = (uint16_t)port;
    return ok && port > 0;
}

static uint8_t mask_of_byte(unsigned bits, unsigned index)
{
    return (uint8_t)(bits <= 8 * index ? 0 : 0xff00U >> size_min(bits - 8 * index, 8));
}

bool network_parse(struct network *out, struct slice text)
{
    bool has_bits = slice_has_any(text, "/");
    unsigned implied = slice_has_any(text, ":") ? 0 : V4_PREFIX_BITS;
    uint64_t bits = 128 - implied;
    if (!address_parse(&out->first, slice_split(&text, '/')) ||
        (has_bits && !slice_to_number(text, 128 - implied, &bits)))
        return false;

    out->bits = (uint8_t)(implied + bits);
    for (unsigned i = 0; i < 16; i++)
        if (out->first.bytes[i] & ~mask_of_byte(out->bits, i))
            return false;
    return true;
}

struct address_text network_text(const struct network *network)
{
    struct address_text out = address_text(&network->first);
    size_t len = strlen(out.text);
    snprintf(out.text + len, sizeof out.text - len, "/%d",
             network->bits - (address_is_v4(&network->first) ? V4_PREFIX_BITS : 0));
    return out;
}

/* The bits in which one half of each differs, the first of them highest. */
static uint64_t difference(const struct address *a, const struct address *b, size_t half)
{
    uint64_t left = 0;
    uint64_t right = 0;
    memcpy(&left, a->bytes + half * sizeof left, sizeof left);
    memcpy(&right, b->bytes + half * sizeof right, sizeof right);
    return be64toh(left ^ right);
}

bool network_contains(const struct network *network, const struct address *address)
{
    uint64_t high = difference(address, &network->first, 0);
    uint64_t low = difference(address, &network->first, 1);
    int shared = high ? __builtin_clzll(high) : low ? 64 + __builtin_clzll(low) : 128;
    return shared >= network->bits && address_is_v4(address) == address_is_v4(&network->first);
}

bool networks_include(struct networks networks, const struct network *inner)
{
    for (size_t i = 0; i < networks.count; i++)
        if (networks.items[i].bits <= inner->bits &&
            network_contains(&networks.items[i], &inner->first))
            return true;
    return false;
}

bool networks_contain(struct networks networks, const struct address *address)
{
    for (size_t i = 0; i < networks.count; i++)
        if (network_contains(&networks.items[i], address))
            return true;
    return false;
}

enum address_class address_classify(const struct address *address)
{
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (network_contains(&classes[i].network, address))
            return classes[i].class;
    return ADDRESS_PRIVATE;
}

bool address_unwrap(const struct address *address, struct address *inner)
{
    static const struct network unspecified_or_loopback = V6(127, 0);
    if (address_is_v4(address) || network_contains(&unspecified_or_loopback, address))
        return false;

    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        if (network_contains(&wrappers[i].network, address)) {
            *inner = address_from_bytes(slice_make(address->bytes + wrappers[i].offset, 4));
            return true;
        }
    }
    return false;
}
