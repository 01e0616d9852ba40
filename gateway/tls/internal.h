/* What contexts and sessions share. */
#pragma once

#include <wolfssl/ssl.h>
#include <wolfssl/wolfcrypt/sha256.h>

#include "tls/tls.h"

struct tls_context {
    WOLFSSL_CTX *wolf;
    size_t references; /* its maker's, and one for each session */
    uint8_t ticket_key[TLS_TICKET_KEY_SIZE];
    struct buffer untimely_roots; /* PEM: those that were expired or not yet valid at `tried_at` */
    time_t tried_at;
};

struct tls {
    WOLFSSL *wolf;
    struct tls_context *context;
    bool is_server, needs_sni, is_established;
    int error;
    uint8_t ticket_scope[WC_SHA256_DIGEST_SIZE];
    char peer_name[TLS_PEER_NAME_MAX + 1];

    /* What the library's I/O callbacks work on, during one call. */
    size_t undigested; /* input since it last gave any text */
    struct slice wire_in;
    struct buffer *wire_out;
};

struct tls_context *tls_context_new(WOLFSSL_METHOD *(*method)(void), struct error *error);

/* Trusts each root that can be read and is valid now, and counts the rest. Fails if none is. */
MUST_CHECK bool tls_context_load_roots(struct tls_context *context, struct slice pem,
                                       size_t *skipped);

/* Tries the untimely roots again, once the clock has moved: it may have been wrong. */
void tls_context_review_roots(struct tls_context *context);

struct tls *tls_session_new(struct tls_context *context);
MUST_CHECK bool tls_offer_http(struct tls *tls, bool offers_h2);

/* Part of `certificate`, which is DER. It is empty unless the subject has exactly one common name,
 * of at most TLS_PEER_NAME_MAX bytes and with no control character. */
struct slice tls_common_name(struct slice certificate);

int tls_on_read(WOLFSSL *wolf, char *out, int size, void *session);
int tls_on_write(WOLFSSL *wolf, char *bytes, int size, void *session);
