#include <stdlib.h>
#include <wolfssl/wolfcrypt/chacha20_poly1305.h>
#include <wolfssl/wolfcrypt/error-crypt.h>

#include "base/alloc.h"
#include "base/random.h"
#include "tls/internal.h"

/* Forward secrecy and authenticated encryption only. */
static const char ciphers[] = "TLS13-AES128-GCM-SHA256:TLS13-AES256-GCM-SHA384:"
                              "TLS13-CHACHA20-POLY1305-SHA256:"
                              "ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256:"
                              "ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-RSA-AES256-GCM-SHA384:"
                              "ECDHE-ECDSA-CHACHA20-POLY1305:ECDHE-RSA-CHACHA20-POLY1305";

enum {
    TICKET_LIFETIME_S = 3600,
    ROOT_REVIEW_S = 60,
    RSA_BITS_MIN = 2048
};

struct tls_context *tls_context_new(WOLFSSL_METHOD *(*method)(void), struct error *error)
{
    struct tls_context *context = NEW(struct tls_context);
    context->references = 1;
    if (wolfSSL_Init() == WOLFSSL_SUCCESS)
        context->wolf = wolfSSL_CTX_new(method());

    WOLFSSL_CTX *wolf = context->wolf;
    if (!wolf || wolfSSL_CTX_SetMinVersion(wolf, WOLFSSL_TLSV1_2) != WOLFSSL_SUCCESS ||
        wolfSSL_CTX_set_cipher_list(wolf, ciphers) != WOLFSSL_SUCCESS ||
        wolfSSL_CTX_SetMinRsaKey_Sz(wolf, RSA_BITS_MIN) != WOLFSSL_SUCCESS) {
        error_set(error, "cannot set up the TLS library");
        tls_context_free(context);
        return NULL;
    }
    /* The library's session cache is one for the whole process, so all sandboxes would share it. */
    wolfSSL_CTX_set_session_cache_mode(wolf, WOLFSSL_SESS_CACHE_OFF);
    wolfSSL_CTX_SetIORecv(wolf, tls_on_read);
    wolfSSL_CTX_SetIOSend(wolf, tls_on_write);
    return context;
}

void tls_context_free(struct tls_context *context)
{
    if (!context || --context->references > 0)
        return;
    wolfSSL_CTX_free(context->wolf);
    wolfSSL_Cleanup();
    buffer_free(&context->untimely_roots);
    explicit_bzero(context, sizeof *context);
    free(context);
}

/* The issuer and the name are the associated data, so a ticket opens only where it was issued. The
 * nonce starts with when that was, since the library lets a ticket of TLS 1.2 live for ever. */
static int on_ticket(WOLFSSL *wolf, byte key_name[WOLFSSL_TICKET_NAME_SZ],
                     byte nonce[WOLFSSL_TICKET_IV_SZ], byte tag[WOLFSSL_TICKET_MAC_SZ], int sealing,
                     byte *ticket, int len, int *out_len, void *unused)
{
    (void)unused;
    const struct tls *tls = wolfSSL_GetIOReadCtx(wolf);
    const byte *key = tls->context->ticket_key;
    *out_len = len;

    uint32_t now = (uint32_t)time(NULL);
    uint32_t issued = 0;
    memcpy(&issued, nonce, sizeof issued);
    if (!sealing && now - issued > TICKET_LIFETIME_S) /* it wraps if that is yet to come */
        return WOLFSSL_TICKET_RET_REJECT;

    int status = 0;
    if (sealing) {
        memset(key_name, 'P', WOLFSSL_TICKET_NAME_SZ); /* there is one key; zeros are refused */
        memset(tag, 0, WOLFSSL_TICKET_MAC_SZ);
        random_fill(nonce, WOLFSSL_TICKET_IV_SZ);
        memcpy(nonce, &now, sizeof now);
        status =
            wc_ChaCha20Poly1305_Encrypt(key, nonce, tls->ticket_scope, sizeof tls->ticket_scope,
                                        ticket, (word32)len, ticket, tag);
    } else {
        status =
            wc_ChaCha20Poly1305_Decrypt(key, nonce, tls->ticket_scope, sizeof tls->ticket_scope,
                                        ticket, (word32)len, tag, ticket);
    }
    return status == 0 ? WOLFSSL_TICKET_RET_OK : WOLFSSL_TICKET_RET_REJECT;
}

struct tls_context *tls_server_context(const uint8_t ticket_key[TLS_TICKET_KEY_SIZE],
                                       struct error *error)
{
    struct tls_context *context = tls_context_new(wolfSSLv23_server_method, error);
    if (!context)
        return NULL;
    memcpy(context->ticket_key, ticket_key, TLS_TICKET_KEY_SIZE);
    wolfSSL_CTX_set_TicketEncCb(context->wolf, on_ticket);
    wolfSSL_CTX_set_TicketHint(context->wolf, TICKET_LIFETIME_S);
    return context;
}

/* Takes the next PEM certificate off `*pem`; empty when there is none. One that lacks its last line
 * ends where the next begins. */
static struct slice take_certificate(struct slice *pem)
{
    const struct slice begin = S("-----BEGIN CERTIFICATE-----");
    const char *first = pem->len ? memmem(pem->data, pem->len, begin.data, begin.len) : NULL;
    if (!first)
        return (struct slice){0};

    struct slice rest = slice_skip(*pem, (size_t)(first - pem->data));
    const char *next = memmem(first + 1, rest.len - 1, begin.data, begin.len);
    struct slice certificate = next ? slice_first(rest, (size_t)(next - first)) : rest;
    *pem = slice_skip(rest, certificate.len);
    return certificate;
}

static bool load_root(struct tls_context *context, struct slice root)
{
    int status = wolfSSL_CTX_load_verify_buffer(context->wolf, (const byte *)root.data,
                                                (long)root.len, WOLFSSL_FILETYPE_PEM);
    if (status == ASN_BEFORE_DATE_E || status == ASN_AFTER_DATE_E)
        buffer_add(&context->untimely_roots, root);
    return status == WOLFSSL_SUCCESS;
}

void tls_context_review_roots(struct tls_context *context)
{
    if (!buffer_len(&context->untimely_roots) ||
        llabs(time(NULL) - context->tried_at) < ROOT_REVIEW_S)
        return;
    struct buffer roots = context->untimely_roots;
    context->untimely_roots = (struct buffer){0};
    context->tried_at = time(NULL);
    for (struct slice rest = buffer_view(&roots), root; (root = take_certificate(&rest)).len;)
        load_root(context, root);
    buffer_free(&roots);
}

bool tls_context_load_roots(struct tls_context *context, struct slice pem, size_t *skipped)
{
    context->tried_at = time(NULL);
    size_t loaded = 0;
    *skipped = 0;
    for (struct slice root; (root = take_certificate(&pem)).len;) {
        if (load_root(context, root))
            loaded++;
        else
            ++*skipped;
    }
    return loaded > 0;
}

struct tls_context *tls_client_context(struct slice roots_pem, size_t *skipped, struct error *error)
{
    struct tls_context *context = tls_context_new(wolfSSLv23_client_method, error);
    if (!context)
        return NULL;
    wolfSSL_CTX_set_verify(context->wolf, WOLFSSL_VERIFY_PEER, NULL);
    if (tls_context_load_roots(context, roots_pem, skipped))
        return context;
    error_set(error, "no usable root certificate, in PEM form, is there to verify origins with");
    tls_context_free(context);
    return NULL;
}
