/* Contexts and sessions in which each end shows a certificate. */
#include <arpa/inet.h>

#include "tls/internal.h"

static bool holds(struct slice text, struct slice part)
{
    return text.len && memmem(text.data, text.len, part.data, part.len);
}

static bool load_certificate(struct tls_context *context, const struct tls_credentials *credentials,
                             struct error *error)
{
    struct slice chain = credentials->certificate;
    struct slice key = credentials->key;
    if (wolfSSL_CTX_use_certificate_chain_buffer(context->wolf, (const byte *)chain.data,
                                                 (long)chain.len) != WOLFSSL_SUCCESS)
        return FAIL(error, "the certificate is not in PEM form, or its key is too weak");
    if (holds(key, S("ENCRYPTED PRIVATE KEY-----")) || holds(key, S("Proc-Type: 4,ENCRYPTED")))
        return FAIL(error, "the key has a passphrase; `openssl pkey` writes it without one");
    if (wolfSSL_CTX_use_PrivateKey_buffer(context->wolf, (const byte *)key.data, (long)key.len,
                                          WOLFSSL_FILETYPE_PEM) != WOLFSSL_SUCCESS)
        return FAIL(error, "the key is not a private key in PEM form, or is too weak");
    if (wolfSSL_CTX_check_private_key(context->wolf) != WOLFSSL_SUCCESS)
        return FAIL(error, "the key does not match the certificate, which must be the first in "
                           "its file");
    return true;
}

bool tls_check_certificate(const struct tls_credentials *credentials, struct error *error)
{
    struct tls_context *context = tls_context_new(wolfSSLv23_client_method, error);
    bool ok = context && load_certificate(context, credentials, error);
    tls_context_free(context);
    return ok;
}

bool tls_show_certificate(struct tls *tls, const struct tls_credentials *credentials)
{
    struct slice chain = credentials->certificate;
    struct slice key = credentials->key;
    return wolfSSL_use_certificate_chain_buffer(tls->wolf, (const byte *)chain.data,
                                                (long)chain.len) == WOLFSSL_SUCCESS &&
           wolfSSL_use_PrivateKey_buffer(tls->wolf, (const byte *)key.data, (long)key.len,
                                         WOLFSSL_FILETYPE_PEM) == WOLFSSL_SUCCESS;
}

static bool load_credentials(struct tls_context *context, const struct tls_credentials *credentials,
                             struct error *error)
{
    size_t skipped = 0;
    if (!load_certificate(context, credentials, error))
        return false;
    return tls_context_load_roots(context, credentials->peer_roots, &skipped) ||
           FAIL(error, "the CA file holds no certificate that is in PEM form and valid today");
}

static struct tls_context *mutual_context(WOLFSSL_METHOD *(*method)(void),
                                          const struct tls_credentials *credentials,
                                          struct error *error)
{
    struct tls_context *context = tls_context_new(method, error);
    if (context && !load_credentials(context, credentials, error)) {
        tls_context_free(context);
        return NULL;
    }
    return context;
}

/* The library calls this for any fault, and last of all for a leaf that has passed every check.
 * Whatever is true here would override a fault. */
static int on_certificate(int is_verified, WOLFSSL_X509_STORE_CTX *store)
{
    struct tls *tls = store->userCtx;
    if (is_verified && store->error_depth == 0 && store->totalCerts > 0) {
        struct slice name =
            tls_common_name(slice_make(store->certs[0].buffer, store->certs[0].length));
        return slice_to_string(name, tls->peer_name, sizeof tls->peer_name);
    }
    return is_verified;
}

struct tls_context *tls_mutual_server_context(const struct tls_credentials *credentials,
                                              struct error *error)
{
    struct tls_context *context = mutual_context(wolfSSLv23_server_method, credentials, error);
    if (!context)
        return NULL;
    wolfSSL_CTX_set_verify(context->wolf, WOLFSSL_VERIFY_PEER | WOLFSSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                           on_certificate);
    /* A resumed session shows no certificate. No ticket is issued, and none opens without a
     * callback. */
    wolfSSL_CTX_NoTicketTLSv12(context->wolf);
    wolfSSL_CTX_no_ticket_TLSv13(context->wolf);
    wolfSSL_CTX_set_TicketEncCb(context->wolf, NULL);
    return context;
}

struct tls_context *tls_mutual_client_context(const struct tls_credentials *credentials,
                                              struct error *error)
{
    struct tls_context *context = mutual_context(wolfSSLv23_client_method, credentials, error);
    if (context)
        wolfSSL_CTX_set_verify(context->wolf, WOLFSSL_VERIFY_PEER, NULL);
    return context;
}

struct tls *tls_accept_mutual(struct tls_context *context)
{
    /* The library remembers the intermediates that clients sent, even past their expiry. */
    wolfSSL_CertManagerUnloadIntermediateCerts(wolfSSL_CTX_GetCertManager(context->wolf));

    struct tls *tls = tls_session_new(context);
    if (tls) {
        tls->is_server = true;
        wolfSSL_SetCertCbCtx(tls->wolf, tls);
    }
    return tls;
}

/* The library compares addresses as text, with every digit of an IPv6 one written out. */
static bool spell_address(const char *host, struct buffer *out)
{
    uint8_t bytes[16];
    if (inet_pton(AF_INET, host, bytes) == 1)
        buffer_add(out, slice_of(host));
    else if (inet_pton(AF_INET6, host, bytes) == 1)
        for (size_t i = 0; i < sizeof bytes; i += 2)
            buffer_printf(out, "%s%02X%02X", i ? ":" : "", bytes[i], bytes[i + 1]);
    return buffer_len(out) > 0;
}

struct tls *tls_connect_named(struct tls_context *context, const char *host, bool offers_h2)
{
    struct buffer address = {0};
    if (!spell_address(host, &address))
        return tls_connect(context, host, offers_h2);

    /* An address is not sent as the server's name (RFC 6066 section 3). */
    struct tls *tls = tls_session_new(context);
    if (tls && (wolfSSL_check_ip_address(tls->wolf, buffer_string(&address)) != WOLFSSL_SUCCESS ||
                !tls_offer_http(tls, offers_h2))) {
        tls_free(tls);
        tls = NULL;
    }
    buffer_free(&address);
    return tls;
}

/* Only a finished handshake proves that the peer holds the certificate's key. */
struct slice tls_peer_name(const struct tls *tls)
{
    return slice_of(tls->is_established ? tls->peer_name : "");
}
