/* TLS 1.2 and 1.3 as a function of bytes: nothing here touches a socket. A context and its
 * sessions belong to one thread. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    TLS_RECORD_MAX = 16384,
    TLS_TICKET_KEY_SIZE = 32,
    TLS_PEER_NAME_MAX = 64
};

struct tls_context;
struct tls;

/* For facing guests. Contexts with the same key accept each other's session tickets. */
struct tls_context *tls_server_context(const uint8_t ticket_key[TLS_TICKET_KEY_SIZE],
                                       struct error *error);

/* For facing origins. A root that cannot be read is skipped and counted; having none is an error.
 */
struct tls_context *tls_client_context(struct slice roots_pem, size_t *skipped,
                                       struct error *error);

/* Each is PEM. */
struct tls_credentials {
    struct slice certificate, key; /* our own; the certificate may be followed by its chain */
    struct slice peer_roots;
};

/* Whether the certificate and the key can be used, and belong together. */
MUST_CHECK bool tls_check_certificate(const struct tls_credentials *credentials,
                                      struct error *error);

/* For the control API and etcd, where each end must show a certificate and no session is resumed.
 */
typedef struct tls_context *tls_mutual_maker(const struct tls_credentials *credentials,
                                             struct error *error);
tls_mutual_maker tls_mutual_server_context, tls_mutual_client_context;

struct tls_files {
    const char *certificate, *key, *peer_roots;
};

/* Appends the roots' text to `peer_roots`, unless that is NULL. */
struct tls_context *tls_mutual_context_of_files(tls_mutual_maker *make, struct tls_files files,
                                                struct buffer *peer_roots, struct error *error);

/* Its sessions go on, and the last of them takes it along. Accepts NULL. */
void tls_context_free(struct tls_context *context);

struct tls_identity {
    struct slice certificate, key; /* DER */
    struct slice issuer;           /* a session resumes only under the same issuer and name */
    struct slice server_name;      /* exactly as the hello spelled it; any other name fails */
    const char *protocol;          /* the one ALPN protocol to agree to, or NULL */
};

/* Each returns NULL if the library refuses the identity or the name. */
struct tls *tls_accept(struct tls_context *context, const struct tls_identity *identity);
struct tls *tls_connect(struct tls_context *context, const char *host, bool offers_h2);

struct tls *tls_accept_mutual(struct tls_context *context);

/* For a server that the operator named. `host` is an address, "localhost" or a name with a dot, and
 * the server's certificate must list it. */
struct tls *tls_connect_named(struct tls_context *context, const char *host, bool offers_h2);

/* Has a client show that certificate if it is asked for one. Call it before the handshake. */
MUST_CHECK bool tls_show_certificate(struct tls *tls, const struct tls_credentials *credentials);

/* The common name in the verified certificate of a mutual session's client, followed by a NUL. It
 * is empty before the handshake is over, and for a name that is absent, given twice, longer than
 * TLS_PEER_NAME_MAX or holds a control character. */
struct slice tls_peer_name(const struct tls *tls);

void tls_free(struct tls *tls);

enum tls_state {
    TLS_HANDSHAKING,
    TLS_OPEN,
    TLS_CLOSED, /* the peer sent close_notify */
    TLS_FAILED,
};

/* Takes all of `wire_in`, which is empty for a client's first step. Appends what it decrypts to
 * `plain`, and what must be sent in answer to `wire_out`. */
enum tls_state tls_receive(struct tls *tls, struct slice wire_in, struct buffer *plain,
                           struct buffer *wire_out);

/* Whether the handshake finished and the peer was verified, whatever happened since. */
bool tls_is_established(const struct tls *tls);

/* No less than the memory that the session holds. */
size_t tls_size(const struct tls *tls);

/* Whether ALPN chose HTTP/2. */
bool tls_speaks_h2(const struct tls *tls);

MUST_CHECK bool tls_send(struct tls *tls, struct slice plain, struct buffer *wire_out);
void tls_send_close(struct tls *tls, struct buffer *wire_out);

enum tls_failure {
    TLS_FAILURE_OTHER,
    TLS_FAILURE_WE_ARE_UNTRUSTED, /* the peer refused our certificate */
    TLS_FAILURE_UNTRUSTED,
    TLS_FAILURE_EXPIRED,
    TLS_FAILURE_WRONG_NAME,
};

/* Why the session is TLS_FAILED. */
enum tls_failure tls_failure(const struct tls *tls);
