/* What contexts and sessions share. */
#pragma once

#include <wolfssl/ssl.h>

#include "tls/tls.h"

struct tls_context {
    WOLFSSL_CTX *wolf;
    size_t references; /* its maker's, and one for each session */
    uint8_t ticket_key[TLS_TICKET_KEY_SIZE];
};

struct tls {
    WOLFSSL *wolf;
    struct tls_context *context;
    bool is_server, needs_sni, is_established;
    int error;
    uint8_t ticket_scope[WC_SHA256_DIGEST_SIZE];
    char peer_name[TLS_PEER_NAME_MAX + 1];

    /* What the library's I/O callbacks work on, during one call. */
    struct slice wire_in;
    struct buffer *wire_out;
};

struct tls_context *tls_context_new(WOLFSSL_METHOD *(*method)(void), struct error *error);

/* Trusts each root that can be read and is valid now, and counts the rest. Fails if none is. */
MUST_CHECK bool tls_context_load_roots(struct tls_context *context, struct slice pem,
                                       size_t *skipped);

struct tls *tls_session_new(struct tls_context *context);

/* Part of `certificate`, which is DER. It is empty unless the subject has exactly one common name,
 * of at most TLS_PEER_NAME_MAX bytes and with no control character. */
struct slice tls_common_name(struct slice certificate);

int tls_on_read(WOLFSSL *wolf, char *out, int size, void *session);
int tls_on_write(WOLFSSL *wolf, char *bytes, int size, void *session);
