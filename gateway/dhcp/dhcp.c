#include "dhcp/dhcp.h"

#include "base/cursor.h"

enum {
    BOOTREQUEST = 1,
    BOOTREPLY = 2,
    ETHERNET = 0x0106, /* the hardware's type and length */
    MAGIC_COOKIE = 0x63825363,
    CHADDR_SIZE = 16,
    NAMES_SIZE = 64 + 128, /* sname and file */
    REPLY_SIZE_MIN = 300   /* RFC 1542 section 2.1 */
};

enum type {
    DISCOVER = 1,
    OFFER = 2,
    REQUEST = 3,
    DECLINE = 4,
    ACK = 5,
    NAK = 6,
    RELEASE = 7,
    INFORM = 8
};

enum option {
    OPTION_PAD = 0,
    OPTION_NETMASK = 1,
    OPTION_ROUTER = 3,
    OPTION_DNS = 6,
    OPTION_REQUESTED_ADDRESS = 50,
    OPTION_LEASE = 51,
    OPTION_TYPE = 53,
    OPTION_SERVER = 54,
    OPTION_CLIENT_ID = 61,
    OPTION_ROUTES = 121,
    OPTION_END = 255
};

struct message {
    uint64_t type, transaction, flags;
    uint64_t present, requested; /* addresses; 0 if there is none */
    struct slice hardware, client_id;
};

static uint64_t number_of(struct slice value, size_t width)
{
    struct cursor in = cursor_over(value);
    return value.len == width ? cursor_number(&in, width) : 0;
}

static bool parse(struct message *out, struct slice bytes)
{
    struct cursor in = cursor_over(bytes);
    bool is_request = cursor_number(&in, 1) == BOOTREQUEST && cursor_number(&in, 2) == ETHERNET;
    cursor_bytes(&in, 1);
    *out = (struct message){.transaction = cursor_number(&in, 4)};
    cursor_bytes(&in, 2);
    out->flags = cursor_number(&in, 2);
    out->present = cursor_number(&in, 4);
    cursor_bytes(&in, 12);
    out->hardware = cursor_bytes(&in, CHADDR_SIZE);
    cursor_bytes(&in, NAMES_SIZE);
    if (!is_request || cursor_number(&in, 4) != MAGIC_COOKIE)
        return false;

    for (uint64_t option; in.rest.len && (option = cursor_number(&in, 1)) != OPTION_END;) {
        struct slice value = option == OPTION_PAD ? S("") : cursor_blob(&in, 1);
        if (option == OPTION_TYPE)
            out->type = number_of(value, 1);
        else if (option == OPTION_REQUESTED_ADDRESS)
            out->requested = number_of(value, 4);
        else if (option == OPTION_CLIENT_ID)
            out->client_id = value;
    }
    return !in.failed;
}

/* What one guest is told, as numbers. */
struct terms {
    uint32_t address, netmask, router;
};

static struct terms terms_for(const struct dhcp_settings *settings, const struct address *guest)
{
    struct terms terms = {address_v4_number(guest), UINT32_MAX << (32 - settings->prefix_bits)};
    uint32_t first = (terms.address & terms.netmask) + 1;
    uint32_t last = (terms.address | ~terms.netmask) - 1;
    terms.router = settings->has_router     ? address_v4_number(&settings->router)
                   : terms.address == first ? last
                                            : first;
    return terms;
}

static void add_option(struct buffer *out, enum option option, uint64_t value, size_t width)
{
    buffer_add_number(out, option, 1);
    buffer_add_number(out, width, 1);
    buffer_add_number(out, value, width);
}

static void add_zeros(struct buffer *out, size_t count)
{
    memset(buffer_reserve(out, count), 0, count);
    buffer_commit(out, count);
}

static void add_network(struct buffer *out, const struct dhcp_settings *settings,
                        struct terms terms)
{
    add_option(out, OPTION_NETMASK, terms.netmask, 4);
    add_option(out, OPTION_ROUTER, terms.router, 4);
    buffer_add_number(out, OPTION_DNS, 1);
    buffer_add_number(out, 4 * size_max(settings->dns_count, 1), 1);
    for (size_t i = 0; i < size_max(settings->dns_count, 1); i++)
        buffer_add_number(
            out, settings->dns_count ? address_v4_number(&settings->dns[i]) : terms.router, 4);

    /* RFC 3442: the router is on the link, and everything is behind it. */
    if ((terms.router ^ terms.address) & terms.netmask) {
        buffer_add_number(out, OPTION_ROUTES, 1);
        buffer_add_number(out, 9 + 5, 1);
        buffer_add_number(out, 32, 1);
        buffer_add_number(out, terms.router, 4);
        add_zeros(out, 4 + 1);
        buffer_add_number(out, terms.router, 4);
    }
}

static void write_reply(struct buffer *out, enum type type, const struct message *request,
                        const struct dhcp_settings *settings, struct terms terms)
{
    size_t start = buffer_len(out);
    bool gives_lease = type != NAK && request->type != INFORM;
    buffer_add_number(out, BOOTREPLY, 1);
    buffer_add_number(out, ETHERNET, 2);
    add_zeros(out, 1);
    buffer_add_number(out, request->transaction, 4);
    add_zeros(out, 2);
    buffer_add_number(out, request->flags, 2);
    buffer_add_number(out, type == ACK ? request->present : 0, 4);
    buffer_add_number(out, gives_lease ? terms.address : 0, 4);
    add_zeros(out, 8);
    buffer_add(out, request->hardware);
    add_zeros(out, NAMES_SIZE);
    buffer_add_number(out, MAGIC_COOKIE, 4);

    add_option(out, OPTION_TYPE, type, 1);
    add_option(out, OPTION_SERVER, terms.router, 4);
    if (gives_lease)
        add_option(out, OPTION_LEASE, settings->lease_s, 4);
    if (type != NAK)
        add_network(out, settings, terms);
    if (request->client_id.len) { /* RFC 6842 */
        buffer_add_number(out, OPTION_CLIENT_ID, 1);
        buffer_add_blob(out, request->client_id, 1);
    }
    buffer_add_number(out, OPTION_END, 1);
    add_zeros(out, REPLY_SIZE_MIN - size_min(buffer_len(out) - start, REPLY_SIZE_MIN));
}

struct dhcp_answer dhcp_respond(struct slice request, const struct dhcp_settings *settings,
                                const struct address *guest, struct buffer *reply)
{
    static const struct {
        enum type reply; /* 0 for none */
        const char *detail;
    } answers[] = {
        [DISCOVER] = {OFFER, "DISCOVER was answered with OFFER."},
        [REQUEST] = {ACK, "REQUEST was answered with ACK."},
        [INFORM] = {ACK, "INFORM was answered with ACK."},
        [DECLINE] = {0, "DECLINE was ignored."},
        [RELEASE] = {0, "RELEASE was ignored."},
    };

    struct message message;
    if (!parse(&message, request) || message.type >= COUNT_OF(answers) ||
        !answers[message.type].detail)
        return (struct dhcp_answer){true, "This is not a DHCP request."};

    /* Whichever server it names is meant: a guest may hold a lease from before Postern came. */
    struct terms terms = terms_for(settings, guest);
    struct dhcp_answer answer = {false, answers[message.type].detail,
                                 address_from_v4_number(terms.router)};
    enum type type = answers[message.type].reply;
    if (message.type == REQUEST &&
        (message.requested ? message.requested : message.present) != terms.address) {
        type = NAK;
        answer.detail = "REQUEST was for another address, and was answered with NAK.";
    }
    if (type)
        write_reply(reply, type, &message, settings, terms);
    return answer;
}
