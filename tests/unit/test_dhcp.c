/* DHCP against damaged input. Real clients are in the wire tests. */
#include "base/cursor.h"
#include "dhcp/dhcp.h"
#include "unit.h"

enum {
    YIADDR_AT = 16,
    OPTIONS_AT = 236,
    GUEST = 0x4000020a
};

/* A DISCOVER with a client id and a requested address that is not the guest's. */
static void build(struct buffer *out)
{
    buffer_add(out, S("\1\1\6\0xid!"));
    while (buffer_len(out) < OPTIONS_AT)
        buffer_add_char(out, 0);
    buffer_add(out, S("\x63\x82\x53\x63\x35\1\1\x3d\3abc\0\x32\4\x40\0\2\x0b\xff"));
}

static void no_request_gets_another_address_or_a_long_reply(void **state)
{
    const struct dhcp_settings settings = {.is_on = true, .prefix_bits = 24, .lease_s = 60};
    const struct address guest = address_from_v4_number(GUEST);
    struct buffer wire = {0};
    struct buffer damaged = {0};
    uint64_t seed = 67;
    size_t offers = 0;
    size_t refusals = 0;
    build(&wire);

    for (int round = 0; round < 20000; round++) {
        struct buffer reply = {0};
        struct dhcp_answer answer =
            dhcp_respond(mutate(&seed, buffer_view(&wire), &damaged), &settings, &guest, &reply);
        struct cursor in = cursor_over(buffer_view(&reply));
        cursor_bytes(&in, YIADDR_AT);
        uint64_t given = cursor_number(&in, 4);

        REQUIRE(given == 0 || given == GUEST);
        REQUIRE(buffer_len(&reply) <= (answer.is_malformed ? 0 : 548));
        offers += given == GUEST;
        refusals += answer.is_malformed;
        buffer_free(&reply);
    }
    REQUIRE(offers > 0 && refusals > 0);
    buffer_free(&wire);
    buffer_free(&damaged);
}

RUN_TESTS(TEST(no_request_gets_another_address_or_a_long_reply))
