/* Mutual TLS, with both ends in memory. tests/wire/test_remote.py meets OpenSSL at the other. */
#include <wolfssl/ssl.h>
#include <wolfssl/wolfcrypt/asn.h>

#include "base/arena.h"
#include "tls/internal.h"
#include "unit.h"

#define HOST "gateway.example.com"

enum {
    DER_MAX = 4096
};

/* Subject alternative names: HOST, 192.0.2.1 and 2001:db8::a. */
static const struct slice server_names =
    SLICE_INIT("\x30\x2d\x82\x13" HOST "\x87\x04\xc0\x00\x02\x01"
               "\x87\x10\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x0a");

static struct arena arena;
static WC_RNG rng;

struct party {
    ecc_key key;
    struct slice der, pem, key_pem;
};

struct order {
    const char *names[2]; /* common names, in which '#' stands for a NUL */
    const struct party *issuer;
    const char *purpose; /* NULL for an authority */
    bool is_expired;
};

static struct slice to_pem(const byte *der, int len, int type)
{
    char *pem = arena_alloc(&arena, 2 * DER_MAX);
    REQUIRE(len > 0 && wc_DerToPem(der, (word32)len, (byte *)pem, 2 * DER_MAX, type) > 0);
    return slice_of(pem);
}

static struct slice joined(struct slice first, struct slice second)
{
    return slice_of(arena_printf(&arena, "%.*s%.*s", SLICE_ARG(first), SLICE_ARG(second)));
}

static void set_subject(Cert *cert, const char *const names[2])
{
    struct buffer subject = {0};
    for (size_t i = 0; i < 2 && names[i]; i++) {
        int len = (int)strlen(names[i]);
        buffer_printf(&subject, "\x31%c\x30%c\x06\x03\x55\x04\x03\x0c%c%s", len + 9, len + 7, len,
                      names[i]);
    }
    if (!names[0])
        buffer_add(&subject, S("\x31\x0a\x30\x08\x06\x03\x55\x04\x0a\x0c\x01O"));
    memcpy(cert->sbjRaw, subject.data, buffer_len(&subject));
    memcpy(cert->issRaw, subject.data, buffer_len(&subject));
    buffer_free(&subject);
}

static void describe(Cert *cert, const struct order *order)
{
    REQUIRE(wc_InitCert(cert) == 0);
    cert->sigType = CTC_SHA256wECDSA;
    cert->isCA = !order->purpose;
    set_subject(cert, order->names);
    if (order->issuer) {
        memset(cert->issRaw, 0, sizeof cert->issRaw);
        struct slice issuer = order->issuer->der;
        REQUIRE(wc_SetIssuerRaw(cert, (const byte *)issuer.data, (int)issuer.len) == 0);
    }
    if (order->purpose) {
        REQUIRE(wc_SetExtKeyUsage(cert, order->purpose) == 0);
        memcpy(cert->altNames, server_names.data, server_names.len);
        cert->altNamesSz = (int)server_names.len;
    }
    if (order->is_expired) {
        cert->beforeDateSz = cert->afterDateSz = 15;
        memcpy(cert->beforeDate, "\027\015200101000000Z", 15);
        memcpy(cert->afterDate, "\027\015210101000000Z", 15);
    }
}

static struct party *issue(struct order order)
{
    static Cert cert;
    struct party *party = ARENA_NEW(&arena, struct party, 1);
    byte *der = arena_alloc(&arena, DER_MAX);
    REQUIRE(wc_ecc_init(&party->key) == 0 && wc_ecc_make_key(&rng, 32, &party->key) == 0);
    party->key_pem = to_pem(der, wc_EccKeyToDer(&party->key, der, DER_MAX), ECC_PRIVATEKEY_TYPE);

    describe(&cert, &order);
    REQUIRE(wc_MakeCert(&cert, der, DER_MAX, NULL, &party->key, &rng) > 0);
    const char *mark = order.names[0] ? strchr(order.names[0], '#') : NULL;
    if (mark)
        *(char *)memmem(der, DER_MAX, mark, strlen(mark)) = '\0';
    ecc_key *signer = (ecc_key *)&(order.issuer ? order.issuer : party)->key;
    int len = wc_SignCert(cert.bodySz, cert.sigType, der, DER_MAX, NULL, signer, &rng);
    party->pem = to_pem(der, len, CERT_TYPE);
    party->der = slice_make(der, (size_t)len);
    return party;
}

static const struct party *root, *server, *admin;

static struct party *issue_client(const char *name, const struct party *issuer)
{
    return issue((struct order){{name}, issuer, "clientAuth"});
}

static struct tls_credentials credentials_of(const struct party *party)
{
    return (struct tls_credentials){party->pem, party->key_pem, root->pem};
}

struct outcome {
    bool is_open; /* a request and its reply have passed */
    struct slice name;
    enum tls_failure client_failure;
    size_t sent_after_handshake; /* by the server, unasked */
};

static bool pass(struct tls *from, struct tls *to)
{
    struct buffer wire = {0};
    struct buffer plain = {0};
    struct buffer answer = {0};
    bool ok = tls_send(from, S("ping"), &wire) &&
              tls_receive(to, buffer_view(&wire), &plain, &answer) == TLS_OPEN &&
              slice_equal(buffer_view(&plain), S("ping"));
    buffer_free(&wire);
    buffer_free(&plain);
    buffer_free(&answer);
    return ok;
}

/* Frees both. */
static struct outcome converse(struct tls *client, struct tls *acceptor)
{
    struct outcome outcome = {0};
    struct buffer up = {0};
    struct buffer down = {0};
    struct buffer plain = {0};
    enum tls_state client_state = TLS_HANDSHAKING;
    enum tls_state server_state = TLS_HANDSHAKING;
    for (int flight = 0; flight < 4 && client_state != TLS_FAILED; flight++) {
        if (!tls_is_established(acceptor))
            assert_slice(tls_peer_name(acceptor), "");
        if (tls_is_established(client))
            outcome.sent_after_handshake += buffer_len(&down);
        client_state = tls_receive(client, buffer_view(&down), &plain, &up);
        buffer_clear(&down);
        if (server_state != TLS_FAILED)
            server_state = tls_receive(acceptor, buffer_view(&up), &plain, &down);
        buffer_clear(&up);
    }
    outcome.is_open = client_state == TLS_OPEN && server_state == TLS_OPEN &&
                      pass(client, acceptor) && pass(acceptor, client);
    assert_int_equal(tls_is_established(acceptor), outcome.is_open);
    outcome.name = arena_copy(&arena, tls_peer_name(acceptor));
    outcome.client_failure = tls_failure(client);
    buffer_free(&up);
    buffer_free(&down);
    buffer_free(&plain);
    tls_free(client);
    tls_free(acceptor);
    return outcome;
}

/* Each context is freed before its session is used, as a reload may do. No certificate in `own`
 * makes a client that has none. */
static struct outcome call_in(int version, const struct party *answerer, struct tls_credentials own,
                              const char *host)
{
    struct error error;
    size_t skipped = 0;
    struct tls_credentials theirs = credentials_of(answerer);
    struct tls_context *listening = tls_mutual_server_context(&theirs, &error);
    CHECK(listening, "%s", error.text);
    struct tls_context *calling = own.certificate.len
                                      ? tls_mutual_client_context(&own, &error)
                                      : tls_client_context(root->pem, &skipped, &error);
    CHECK(calling, "%s", error.text);
    struct tls *acceptor = tls_accept_mutual(listening);
    struct tls *client = tls_connect_named(calling, host, false);
    tls_context_free(listening);
    tls_context_free(calling);
    REQUIRE(acceptor && client);
    if (version == WOLFSSL_TLSV1_2)
        wolfSSL_set_options(client->wolf, WOLFSSL_OP_NO_TLSv1_3);
    return converse(client, acceptor);
}

/* Both versions of TLS must agree. */
static struct outcome call(const struct party *answerer, struct tls_credentials own,
                           const char *host)
{
    struct outcome older = call_in(WOLFSSL_TLSV1_2, answerer, own, host);
    struct outcome newer = call_in(WOLFSSL_TLSV1_3, answerer, own, host);
    assert_int_equal(older.is_open, newer.is_open);
    assert_slice(older.name, newer.name.data);
    return newer;
}

static struct outcome call_as(const struct party *client)
{
    return call(server, credentials_of(client), HOST);
}

static void the_server_learns_who_calls_and_issues_no_ticket(void **state)
{
    struct outcome outcome = call_as(admin);

    assert_true(outcome.is_open);
    assert_slice(outcome.name, "admin");
    assert_int_equal(outcome.sent_after_handshake, 0);
}

static void a_client_needs_a_current_client_certificate_from_the_root(void **state)
{
    const struct party *namesake = issue((struct order){{"Root"}});
    const struct party *refused[] = {
        issue_client("admin", issue((struct order){{"Other"}})),
        issue_client("admin", namesake),
        issue_client("admin", NULL),
        issue((struct order){{"admin"}, root, "serverAuth"}),
        issue((struct order){{"admin"}, root, "clientAuth", .is_expired = true}),
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        struct outcome outcome = call_as(refused[i]);
        CHECK(!outcome.is_open && outcome.name.len == 0, "row %zu", i);
        CHECK(outcome.client_failure == TLS_FAILURE_WE_ARE_UNTRUSTED, "row %zu", i);
    }
    assert_false(call(server, (struct tls_credentials){0}, HOST).is_open);
}

static void a_chain_counts_only_through_authorities(void **state)
{
    const struct party *middle = issue((struct order){{"Middle"}, root});
    struct party *client = issue_client("deep", middle);
    struct party *far = issue((struct order){{"far"}, middle, "serverAuth"});
    struct party *underling = issue_client("boss", admin);
    assert_false(call_as(client).is_open);

    client->pem = joined(client->pem, middle->pem);
    far->pem = joined(far->pem, middle->pem);
    underling->pem = joined(underling->pem, admin->pem);

    assert_slice(call(far, credentials_of(client), HOST).name, "deep");
    assert_false(call_as(underling).is_open);
}

static void a_doubtful_common_name_is_no_name(void **state)
{
    const char *longest = arena_printf(&arena, "%064d", 7);
    const char *doubtful[][2] = {
        {NULL},
        {"admin#.example.com"},
        {"admin\n"},
        {"\033[2Jadmin"},
        {"admin\xc2\x9b"},
        {arena_printf(&arena, "%065d", 7)},
        {"guest", "admin"},
        {"admin", "admin"},
    };
    for (size_t i = 0; i < COUNT_OF(doubtful); i++) {
        struct outcome outcome =
            call_as(issue((struct order){{doubtful[i][0], doubtful[i][1]}, root, "clientAuth"}));
        CHECK(outcome.is_open && outcome.name.len == 0, "row %zu", i);
    }
    assert_slice(call_as(issue_client(longest, root)).name, longest);
    assert_slice(call_as(issue_client("Zo\xc3\xab Smith", root)).name, "Zo\xc3\xab Smith");
}

static void a_damaged_certificate_is_read_within_its_bounds(void **state)
{
    uint64_t seed = 1;
    struct buffer damaged = {0};
    for (int i = 0; i < 20000; i++) {
        struct slice name = tls_common_name(mutate(&seed, admin->der, &damaged));
        REQUIRE(name.len <= TLS_PEER_NAME_MAX && !slice_has_control(name));
    }
    buffer_free(&damaged);
}

static void the_client_checks_the_servers_name_or_address(void **state)
{
    static const char *const listed[] = {HOST, "192.0.2.1", "2001:db8::a"};
    static const char *const others[] = {"example.com", "cn.example.com", "192.0.2.10",
                                         "2001:db8::b"};
    struct tls_credentials own = credentials_of(admin);
    for (size_t i = 0; i < COUNT_OF(listed); i++)
        CHECK(call(server, own, listed[i]).is_open, "%s", listed[i]);
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        struct outcome outcome = call(server, own, others[i]);
        CHECK(!outcome.is_open && outcome.client_failure == TLS_FAILURE_WRONG_NAME, "%s",
              others[i]);
    }

    assert_false(call(admin, own, HOST).is_open); /* it lists the name, but is a client's */
    own.peer_roots = issue((struct order){{"Other"}})->pem;
    assert_int_equal(call(server, own, HOST).client_failure, TLS_FAILURE_UNTRUSTED);
}

static void unusable_credentials_are_explained(void **state)
{
    const struct {
        struct tls_credentials credentials;
        const char *complaint;
    } rows[] = {
        {{server->pem, admin->key_pem, root->pem}, "does not match"},
        {{joined(root->pem, server->pem), server->key_pem, root->pem}, "must be the first"},
        {{server->key_pem, server->key_pem, root->pem}, "the certificate is not"},
        {{{0}, server->key_pem, root->pem}, "the certificate is not"},
        {{server->pem, server->pem, root->pem}, "the key is not"},
        {{server->pem, {0}, root->pem}, "the key is not"},
        {{server->pem, S("-----BEGIN ENCRYPTED PRIVATE KEY-----\n"), root->pem}, "passphrase"},
        {{server->pem, server->key_pem, server->key_pem}, "the CA file"},
        {{server->pem, server->key_pem, {0}}, "the CA file"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct error error;
        CHECK(!tls_mutual_server_context(&rows[i].credentials, &error), "row %zu", i);
        assert_has(error.text, rows[i].complaint);
    }
}

static void the_certificate_and_the_key_may_share_a_file(void **state)
{
    struct slice orders[] = {joined(admin->pem, admin->key_pem),
                             joined(admin->key_pem, admin->pem)};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        assert_true(
            call(server, (struct tls_credentials){orders[i], orders[i], root->pem}, HOST).is_open);
}

int main(void)
{
    REQUIRE(wolfSSL_Init() == WOLFSSL_SUCCESS && wc_InitRng(&rng) == 0);
    root = issue((struct order){{"Root"}});
    server = issue((struct order){{"cn.example.com"}, root, "serverAuth"});
    admin = issue_client("admin", root);

    const struct CMUnitTest tests[] = {
        TEST(the_server_learns_who_calls_and_issues_no_ticket),
        TEST(a_client_needs_a_current_client_certificate_from_the_root),
        TEST(a_chain_counts_only_through_authorities),
        TEST(a_doubtful_common_name_is_no_name),
        TEST(a_damaged_certificate_is_read_within_its_bounds),
        TEST(the_client_checks_the_servers_name_or_address),
        TEST(unusable_credentials_are_explained),
        TEST(the_certificate_and_the_key_may_share_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
