/* A frame that the kernel has dropped and logged, and DHCP, which arrives that way.
 *
 * The input is a byte that picks the log's prefix, two for the Ethernet type, and the packet. If
 * the first is 255, the rest is the attributes of the kernel's message. */
#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <stdalign.h>
#include <stdlib.h>

#include "dhcp/dhcp.h"
#include "fuzz.h"
#include "rig/worker.h"

enum {
    PACKET_MAX = 2048,
    HEADERS_SIZE = 20 + 8, /* IPv4 and UDP */
    YIADDR_AT = 16,
    OPTIONS_AT = 240,
    OPTION_END = 255,
    GUEST = 0xc000020a
};

static const char config[] =
    "control = { socket = \"control.sock\"; }; dhcp = { router = \"192.0.2.1\"; };"
    "policies = { p = {}; };"
    "sandboxes = ( { id = \"a\"; port = \"tap0\"; mac = \"02:00:00:00:00:10\";"
    "                address = \"" GUEST_ADDRESS "\"; policy = \"p\"; } );";

static struct slice packet_input;

static void check_reply(struct slice request, struct slice reply)
{
    struct cursor in = cursor_over(reply);
    cursor_bytes(&in, YIADDR_AT);
    uint64_t given = cursor_number(&in, 4);
    MILESTONE(given, "an address is offered");
    REQUIRE(given == 0 || given == GUEST);
    REQUIRE(reply.len >= 300 && reply.len <= 576 - HEADERS_SIZE + 64);
    REQUIRE(memcmp(reply.data + 4, request.data + 4, 4) == 0); /* the transaction */

    in = cursor_over(slice_skip(reply, OPTIONS_AT));
    while (!in.failed && cursor_number(&in, 1) != OPTION_END)
        cursor_blob(&in, 1);
    REQUIRE(!in.failed);
}

static void try_as_dhcp(struct slice request, const struct dhcp_settings *settings)
{
    const struct address guest = address_from_v4_number(GUEST);
    struct buffer reply = {0};
    struct buffer echo = {0};
    struct dhcp_answer answer = dhcp_respond(request, settings, &guest, &reply);
    REQUIRE(answer.detail && !(answer.is_malformed && buffer_len(&reply)));
    if (buffer_len(&reply))
        check_reply(request, buffer_view(&reply));
    REQUIRE(dhcp_respond(buffer_view(&reply), settings, &guest, &echo).is_malformed);
    buffer_free(&reply);
}

static void add_attributes(struct nlmsghdr *message, uint64_t choice, struct cursor in)
{
    static const char *const prefixes[] = {"dhcp", "spoofed_source", "limit_exceeded", "other"};
    struct nfulnl_msg_packet_hdr header = {.hw_protocol = htons((uint16_t)cursor_number(&in, 2))};
    mnl_attr_put(message, NFULA_PACKET_HDR, sizeof header, &header);
    mnl_attr_put_strz(message, NFULA_PREFIX, prefixes[choice % COUNT_OF(prefixes)]);
    mnl_attr_put(message, NFULA_PAYLOAD, in.rest.len, in.rest.len ? in.rest.data : "");
}

static void log_frame(void)
{
    static alignas(struct nlmsghdr) char bytes[PACKET_MAX + 256];
    struct nlmsghdr *message = mnl_nlmsg_put_header(bytes);
    message->nlmsg_type = NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET;
    mnl_nlmsg_put_extra_header(message, sizeof(struct nfgenmsg));
    mnl_attr_put_u32(message, NFULA_MARK, htonl(GUEST_MARK));

    struct cursor in = cursor_over(slice_first(packet_input, PACKET_MAX));
    uint64_t choice = cursor_number(&in, 1);
    if (choice == UINT8_MAX)
        cursor_copy(&in, mnl_nlmsg_put_extra_header(message, in.rest.len), in.rest.len);
    else
        add_attributes(message, choice, in);
    rig_log_drops(slice_make(message, message->nlmsg_len));
}

/* Whatever the frame held, it leaves one record, with none of its bytes as they came. */
static void check_records(bool is_one_frame)
{
    size_t count = 0;
    const struct record *records = rig_records(&count);
    REQUIRE(!is_one_frame || count == 1);
    for (size_t i = 0; i < count; i++) {
        const struct record *record = &records[i];
        REQUIRE(record->mark == GUEST_MARK && record->port <= UINT16_MAX);
        REQUIRE(slice_is_word(record->protocol, "-") && slice_is_word(record->mac, ":") &&
                slice_is_word(record->source, ".:") && slice_is_word(record->destination, ".:"));
        REQUIRE(record->reason || record->count || slice_equal(record->protocol, S("dhcp")));
        MILESTONE(!record->reason, "DHCP is answered from the log");
        MILESTONE(record->destination.len && record->port, "a packet is described");
        MILESTONE(!is_one_frame && record->mac.len, "the kernel's own attributes");
    }
}

void fuzz(struct slice input)
{
    static struct buffer briefing;
    if (!buffer_len(&briefing))
        rig_record_briefing(rig_config(config), &briefing);

    struct slice payload = exact_copy(slice_skip(input, size_min(input.len, 3 + HEADERS_SIZE)));
    try_as_dhcp(payload, &(struct dhcp_settings){.prefix_bits = 24, .lease_s = 60});
    try_as_dhcp(payload, &(struct dhcp_settings){.has_router = true,
                                                 .prefix_bits = 32,
                                                 .router = address_from_v4_number(0xc6336401),
                                                 .dns = {address_from_v4_number(0xc6336435)},
                                                 .dns_count = 1});
    free((void *)payload.data);

    packet_input = input;
    rig_work(buffer_view(&briefing), log_frame);
    check_records(!slice_starts_with(input, S("\xff")));
    world_reset();
}
