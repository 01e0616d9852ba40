/* One DNS message, taken as a guest's query and as a resolver's reply; and a saved address book. */
#include <stdbool.h> /* or ldns defines a bool of its own */

#include <ldns/ldns.h>

#include "base/cursor.h"
#include "dns/book.h"
#include "dns/responder.h"
#include "fuzz.h"
#include "upstream/question.h"

#define ALLOWED      "api.example.com"
#define ALLOWED_WIRE "\3api\7example\3com\0"

enum {
    HEADER_SIZE = 12,
    POOL_ADDRESS = 0xc6120001
};

static bool on_lookup(void *context, const struct dns_question *question, struct address *address)
{
    struct hostname name;
    ++*(unsigned *)context;
    REQUIRE(is_printable(question->name) && is_printable(question->type));
    *address = address_from_v4_number(POOL_ADDRESS);
    return hostname_parse(&name, question->name) && strcmp(name.text, ALLOWED) == 0;
}

static ldns_pkt *parse(struct slice wire)
{
    ldns_pkt *packet = NULL;
    REQUIRE(ldns_wire2pkt(&packet, (const uint8_t *)wire.data, wire.len) == LDNS_STATUS_OK);
    return packet;
}

/* Only the allowed name exists, and not one that merely prints like it. */
static void check_answer(struct slice reply)
{
    ldns_pkt *packet = parse(reply);
    REQUIRE(ldns_pkt_qdcount(packet) == 1 && ldns_pkt_ancount(packet) <= 1);
    const ldns_rdf *name = ldns_rr_owner(ldns_rr_list_rr(ldns_pkt_question(packet), 0));
    bool is_allowed =
        slice_equal_nocase(slice_make(ldns_rdf_data(name), ldns_rdf_size(name)), S(ALLOWED_WIRE));
    REQUIRE(ldns_pkt_get_rcode(packet) == (is_allowed ? LDNS_RCODE_NOERROR : LDNS_RCODE_NXDOMAIN));
    REQUIRE(is_allowed || ldns_pkt_ancount(packet) == 0);
    MILESTONE(ldns_pkt_ancount(packet), "a guest is given an address");
    ldns_pkt_free(packet);
}

static void try_as_query(struct slice query)
{
    struct buffer out = {0};
    unsigned lookups = 0;
    bool is_answered = dns_respond(query, on_lookup, &lookups, &out);
    struct slice reply = buffer_view(&out);
    REQUIRE(lookups == is_answered && reply.len <= 512 + 255);
    REQUIRE(!reply.len || slice_starts_with(reply, slice_first(query, 2)));
    if (is_answered)
        check_answer(reply);
    else
        REQUIRE(reply.len == 0 || reply.len == HEADER_SIZE);

    /* Two responders cannot be set talking to each other. */
    struct buffer echo = {0};
    REQUIRE(!dns_respond(reply, on_lookup, &lookups, &echo) && buffer_len(&echo) == 0);
    buffer_free(&out);
}

/* Each address is in a record of the answer section, whose owner is where the aliases led. */
static void check_addresses(const struct question *question, const struct answer *answer,
                            struct slice wire)
{
    ldns_pkt *packet = parse(wire);
    const ldns_rr_list *records = ldns_pkt_answer(packet);
    for (size_t a = 0; a < answer->count; a++) {
        bool is_found = false;
        for (size_t r = 0; r < ldns_rr_list_rr_count(records) && !is_found; r++) {
            const ldns_rr *record = ldns_rr_list_rr(records, r);
            const ldns_rdf *owner = ldns_rr_owner(record);
            const ldns_rdf *data = ldns_rr_rdf(record, 0);
            is_found = data && answer->ttl_s <= ldns_rr_ttl(record) &&
                       slice_ends_with(slice_make(ldns_rdf_data(data), ldns_rdf_size(data)),
                                       address_bytes(&answer->addresses[a])) &&
                       slice_equal_nocase(slice_make(ldns_rdf_data(owner), ldns_rdf_size(owner)),
                                          slice_make(question->name, question->name_len));
        }
        REQUIRE(is_found);
    }
    ldns_pkt_free(packet);
}

static void try_as_reply(struct slice wire, bool wants_v6)
{
    struct question question;
    struct answer answer = {.ttl_s = UINT32_MAX};
    REQUIRE(question_init(&question, ALLOWED, wants_v6));
    question.id = 0x1234;

    enum reply_meaning meaning = question_read_reply(&question, wire, &answer);
    REQUIRE(meaning == REPLY_UNRELATED || slice_starts_with(wire, S("\x12\x34")));
    REQUIRE(answer.count <= (meaning == REPLY_FINAL ? ANSWER_ADDRESSES_MAX : 0));
    REQUIRE(question.aliases_followed ||
            slice_equal(slice_make(question.name, question.name_len), S(ALLOWED_WIRE)));
    MILESTONE(answer.count && question.aliases_followed, "an address behind an alias");
    if (answer.count)
        check_addresses(&question, &answer, wire);

    if (meaning == REPLY_ALIAS) {
        struct buffer next = {0};
        MILESTONE(true, "an alias that is asked for");
        REQUIRE(question.aliases_followed <= ALIASES_MAX && question_write(&question, &next));
        ldns_pkt_free(parse(buffer_view(&next)));
        buffer_free(&next);
    }
}

static void try_as_book(struct slice text)
{
    struct book book = {0};
    struct book again = {0};
    struct hostname name;
    REQUIRE(network_parse(&book.pool, S("198.18.0.0/29")) && hostname_parse(&name, S(ALLOWED)));
    again.pool = book.pool;
    if (book_read(&book, text) && book_reserve(&book, &name)) {
        MILESTONE(book.by_address.count > 1, "a book with entries");
        REQUIRE(book_read(&again, buffer_view(&book.text)));
        struct address address = book_address_of(&again, S(ALLOWED));
        const struct hostname *owner = book_name_at(&book, &address);
        REQUIRE(network_contains(&book.pool, &address) && owner && !strcmp(owner->text, ALLOWED));
    }
    book_free(&book);
    book_free(&again);
}

void fuzz(struct slice input)
{
    try_as_query(input);
    try_as_reply(input, false);
    try_as_reply(input, true);
    try_as_book(input);
}
