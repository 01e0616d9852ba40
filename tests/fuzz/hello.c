/* The first bytes of a guest's connection. They read the same however they are cut, and the TLS
 * library, which is handed them next, finds the name that was judged. */
#include "tls/hello.h"

#include <wolfssl/ssl.h>

#include "ca/authority.h"
#include "fuzz.h"
#include "tls/tls.h"

static struct tls_context *context;
static struct ca *ca;
static const struct leaf *leaf;

static void set_up(void)
{
    struct error error;
    context = tls_server_context((uint8_t[TLS_TICKET_KEY_SIZE]){1}, &error);
    ca = context ? ca_create("fuzz", time(NULL), &error) : NULL;
    leaf = ca ? ca_leaf(ca, S("api.example.com"), time(NULL), &error) : NULL;
    CHECK(leaf, "%s", error.text);
}

static void check_in_pieces(struct slice input, enum hello_status expected, struct slice replay)
{
    struct hello hello = {0};
    struct splitter splitter = splitter_over(input);
    enum hello_status status = HELLO_INCOMPLETE;
    while (status == HELLO_INCOMPLETE && splitter.rest.len)
        status = hello_feed(&hello, splitter_next(&splitter));
    REQUIRE(status == expected);

    if (status == HELLO_COMPLETE) {
        struct buffer again = {0};
        hello_replay(&hello, &again);
        buffer_add(&again, splitter.rest);
        REQUIRE(slice_equal(buffer_view(&again), replay));
        buffer_free(&again);
    }
    hello_free(&hello);
}

static void check_replay(const struct hello *hello, struct slice replay)
{
    struct hello again = {0};
    REQUIRE(hello_feed(&again, replay) == HELLO_COMPLETE);
    REQUIRE_EQUAL(again.server_name, hello->server_name);
    REQUIRE_EQUAL(again.protocols, hello->protocols);
    hello_free(&again);

    /* This function, unlike the handshake, would read on past the record's end. */
    replay.len -= buffer_len(&hello->wire);
    static byte name[TLS_RECORD_MAX];
    word32 len = sizeof name;
    bool has_name = wolfSSL_SNI_GetFromBuffer((const byte *)replay.data, (word32)replay.len,
                                              WOLFSSL_SNI_HOST_NAME, name, &len) == WOLFSSL_SUCCESS;
    MILESTONE(has_name, "a name that the library reads too");
    if (has_name)
        REQUIRE_EQUAL(slice_make(name, len), hello->server_name);
}

/* Nobody can finish a handshake without having seen the server's half. */
static void shake_hands(const struct hello *hello, struct slice replay)
{
    struct tls_identity identity = {leaf->certificate, leaf->key, ca_fingerprint(ca),
                                    hello->server_name, hello_offers(hello, S("h2")) ? "h2" : NULL};
    struct tls *tls = tls_accept(context, &identity);
    if (!tls)
        return;
    struct buffer plain = {0};
    struct buffer answer = {0};
    enum tls_state state = tls_receive(tls, replay, &plain, &answer);
    REQUIRE(!tls_is_established(tls) && buffer_len(&plain) == 0);
    MILESTONE(state == TLS_HANDSHAKING && buffer_len(&answer) > leaf->certificate.len,
              "a certificate is sent");
    buffer_free(&plain);
    buffer_free(&answer);
    tls_free(tls);
}

void fuzz(struct slice input)
{
    if (!leaf)
        set_up();

    struct hello hello = {0};
    struct buffer replay = {0};
    enum hello_status status = hello_feed(&hello, input);
    if (status == HELLO_COMPLETE) {
        hello_replay(&hello, &replay);
        check_replay(&hello, buffer_view(&replay));
        if (hello.server_name.len)
            shake_hands(&hello, buffer_view(&replay));
    }
    check_in_pieces(input, status, buffer_view(&replay));
    buffer_free(&replay);
    hello_free(&hello);
}
