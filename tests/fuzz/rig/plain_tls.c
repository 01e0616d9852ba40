/* All of tls/tls.h, without the cryptography, which a fuzzer could never get past. A server's
 * handshake is the record of the ClientHello, a client has none, and what follows is plain text. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/cursor.h"
#include "fuzz.h"
#include "rig/world.h"
#include "tls/tls.h"

struct tls_context {
    char unused;
};

struct tls {
    bool is_server, is_established, speaks_h2;
};

static struct tls_context the_context;

struct tls_context *tls_server_context(const uint8_t ticket_key[TLS_TICKET_KEY_SIZE],
                                       struct error *error)
{
    return &the_context;
}

struct tls_context *tls_client_context(struct slice roots_pem, size_t *skipped, struct error *error)
{
    *skipped = 0;
    return &the_context;
}

void tls_context_free(struct tls_context *context)
{
}

struct tls *tls_accept(struct tls_context *context, const struct tls_identity *identity)
{
    struct tls *tls = NEW(struct tls);
    tls->is_server = true;
    tls->speaks_h2 = slice_equal(slice_of(identity->protocol), S("h2"));
    return tls;
}

struct tls *tls_connect(struct tls_context *context, const char *host, bool offers_h2)
{
    struct tls *tls = NEW(struct tls);
    tls->speaks_h2 = offers_h2 && world.origins_speak_h2;
    return tls;
}

struct tls *tls_connect_named(struct tls_context *context, const char *host, bool offers_h2)
{
    return tls_connect(context, host, false);
}

void tls_free(struct tls *tls)
{
    free(tls);
}

enum tls_state tls_receive(struct tls *tls, struct slice wire_in, struct buffer *plain,
                           struct buffer *wire_out)
{
    struct cursor in = cursor_over(wire_in);
    if (tls->is_server && !tls->is_established) {
        cursor_bytes(&in, 3);
        cursor_blob(&in, 2);
    }
    tls->is_established = true;
    bool is_closed = slice_ends_with(in.rest, CLOSE_NOTIFY);
    buffer_add(plain, slice_first(in.rest, in.rest.len - (is_closed ? CLOSE_NOTIFY.len : 0)));
    return is_closed ? TLS_CLOSED : TLS_OPEN;
}

bool tls_is_established(const struct tls *tls)
{
    return tls->is_established;
}

bool tls_speaks_h2(const struct tls *tls)
{
    return tls->speaks_h2;
}

size_t tls_size(const struct tls *tls)
{
    return sizeof *tls;
}

bool tls_send(struct tls *tls, struct slice plain, struct buffer *wire_out)
{
    REQUIRE(tls->is_established);
    buffer_add(wire_out, plain);
    return true;
}

void tls_send_close(struct tls *tls, struct buffer *wire_out)
{
    if (tls->is_established)
        buffer_add(wire_out, CLOSE_NOTIFY);
}

enum tls_failure tls_failure(const struct tls *tls)
{
    return TLS_FAILURE_OTHER;
}

/* No target's configuration has a certificate. */

bool tls_check_certificate(const struct tls_credentials *credentials, struct error *error)
{
    abort();
}

bool tls_show_certificate(struct tls *tls, const struct tls_credentials *credentials)
{
    abort();
}

struct tls_context *tls_mutual_server_context(const struct tls_credentials *credentials,
                                              struct error *error)
{
    abort();
}

struct tls_context *tls_mutual_client_context(const struct tls_credentials *credentials,
                                              struct error *error)
{
    return tls_mutual_server_context(credentials, error);
}

struct tls *tls_accept_mutual(struct tls_context *context)
{
    abort();
}

struct slice tls_peer_name(const struct tls *tls)
{
    abort();
}
