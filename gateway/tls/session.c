#include <limits.h>
#include <stdlib.h>
#include <wolfssl/error-ssl.h>
#include <wolfssl/wolfcrypt/hash.h>

#include "base/alloc.h"
#include "tls/internal.h"

/* A record's header, nonce, type and tag take less than this. */
enum {
    RECORD_OVERHEAD_MAX = 32
};

/* Keys, handshake state and part of a record; and a handshake message that comes in pieces. */
#define SESSION_SIZE_MAX (28 * KIB)
#define MESSAGE_SIZE_MAX (128 * KIB)

int tls_on_read(WOLFSSL *wolf, char *out, int size, void *session)
{
    (void)wolf;
    struct tls *tls = session;
    struct slice bytes = slice_first(tls->wire_in, (size_t)size);
    if (bytes.len == 0)
        return WOLFSSL_CBIO_ERR_WANT_READ;
    memcpy(out, bytes.data, bytes.len);
    tls->wire_in = slice_skip(tls->wire_in, bytes.len);
    return (int)bytes.len;
}

int tls_on_write(WOLFSSL *wolf, char *bytes, int size, void *session)
{
    (void)wolf;
    struct tls *tls = session;
    buffer_add(tls->wire_out, slice_make(bytes, (size_t)size));
    return size;
}

struct tls *tls_session_new(struct tls_context *context)
{
    tls_context_review_roots(context);
    WOLFSSL *wolf = wolfSSL_new(context->wolf);
    if (!wolf)
        return NULL;
    struct tls *tls = NEW(struct tls);
    tls->wolf = wolf;
    tls->context = context;
    context->references++;
    wolfSSL_SetIOReadCtx(wolf, tls);
    wolfSSL_SetIOWriteCtx(wolf, tls);
    return tls;
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    wolfSSL_free(tls->wolf);
    tls_context_free(tls->context);
    free(tls);
}

static struct tls *keep_if(bool ok, struct tls *tls)
{
    if (!ok)
        tls_free(tls);
    return ok ? tls : NULL;
}

static struct tls *named_session_new(struct tls_context *context, struct slice server_name)
{
    struct tls *tls = tls_session_new(context);
    return keep_if(tls && wolfSSL_UseSNI(tls->wolf, WOLFSSL_SNI_HOST_NAME, server_name.data,
                                         (word16)server_name.len) == WOLFSSL_SUCCESS,
                   tls);
}

static bool use_protocol(struct tls *tls, const char *protocol)
{
    return wolfSSL_UseALPN(tls->wolf, (char *)protocol, (word32)strlen(protocol),
                           WOLFSSL_ALPN_CONTINUE_ON_MISMATCH) == WOLFSSL_SUCCESS;
}

bool tls_offer_http(struct tls *tls, bool offers_h2)
{
    return use_protocol(tls, offers_h2 ? "h2,http/1.1" : "http/1.1");
}

static bool set_ticket_scope(struct tls *tls, const struct tls_identity *identity)
{
    struct buffer scope = {0};
    buffer_add_blob(&scope, identity->issuer, 2);
    buffer_add_blob(&scope, identity->server_name, 2);
    int status = wc_Sha256Hash((byte *)scope.data, (word32)buffer_len(&scope), tls->ticket_scope);
    buffer_free(&scope);
    return status == 0;
}

struct tls *tls_accept(struct tls_context *context, const struct tls_identity *identity)
{
    struct tls *tls = named_session_new(context, identity->server_name);
    if (!tls)
        return NULL;
    tls->is_server = tls->needs_sni = true;
    wolfSSL_SNI_SetOptions(tls->wolf, WOLFSSL_SNI_HOST_NAME, WOLFSSL_SNI_ABORT_ON_ABSENCE);

    struct slice certificate = identity->certificate;
    struct slice key = identity->key;
    return keep_if(wolfSSL_use_certificate_buffer(tls->wolf, (const byte *)certificate.data,
                                                  (long)certificate.len,
                                                  WOLFSSL_FILETYPE_ASN1) == WOLFSSL_SUCCESS &&
                       wolfSSL_use_PrivateKey_buffer(tls->wolf, (const byte *)key.data,
                                                     (long)key.len,
                                                     WOLFSSL_FILETYPE_ASN1) == WOLFSSL_SUCCESS &&
                       (!identity->protocol || use_protocol(tls, identity->protocol)) &&
                       set_ticket_scope(tls, identity),
                   tls);
}

struct tls *tls_connect(struct tls_context *context, const char *host, bool offers_h2)
{
    struct tls *tls = named_session_new(context, slice_of(host));
    if (!tls)
        return NULL;
    /* The name is checked only when that is asked for, on each connection. */
    return keep_if(wolfSSL_check_domain_name(tls->wolf, host) == WOLFSSL_SUCCESS &&
                       wolfSSL_UseKeyShare(tls->wolf, WOLFSSL_ECC_X25519) == WOLFSSL_SUCCESS &&
                       tls_offer_http(tls, offers_h2),
                   tls);
}

static enum tls_state state_after(struct tls *tls, int result)
{
    int error = wolfSSL_get_error(tls->wolf, result);
    if (error == WOLFSSL_ERROR_WANT_READ)
        return tls->is_established ? TLS_OPEN : TLS_HANDSHAKING;
    tls->error = error;
    return error == WOLFSSL_ERROR_ZERO_RETURN && tls->is_established ? TLS_CLOSED : TLS_FAILED;
}

static enum tls_state shake_hands(struct tls *tls)
{
    int result = tls->is_server ? wolfSSL_accept(tls->wolf) : wolfSSL_connect(tls->wolf);
    if (result != WOLFSSL_SUCCESS)
        return state_after(tls, result);
    if (tls->needs_sni &&
        wolfSSL_SNI_Status(tls->wolf, WOLFSSL_SNI_HOST_NAME) != WOLFSSL_SNI_REAL_MATCH)
        return TLS_FAILED;
    tls->is_established = true;
    return TLS_OPEN;
}

enum tls_state tls_receive(struct tls *tls, struct slice wire_in, struct buffer *plain,
                           struct buffer *wire_out)
{
    tls->wire_in = wire_in;
    tls->wire_out = wire_out;
    size_t plain_before = buffer_len(plain);

    /* The library reads one record at a time, so with no input left it has nothing more to give. */
    enum tls_state state = tls->is_established ? TLS_OPEN : shake_hands(tls);
    while (state == TLS_OPEN && (tls->wire_in.len || wolfSSL_pending(tls->wolf) > 0)) {
        int len = wolfSSL_read(tls->wolf, buffer_reserve(plain, TLS_RECORD_MAX), TLS_RECORD_MAX);
        if (len > 0)
            buffer_commit(plain, (size_t)len);
        else
            state = state_after(tls, len);
    }
    tls->wire_in = (struct slice){0};
    tls->undigested = buffer_len(plain) > plain_before
                          ? 0
                          : size_min(tls->undigested + wire_in.len, MESSAGE_SIZE_MAX);
    return state;
}

size_t tls_size(const struct tls *tls)
{
    return SESSION_SIZE_MAX + tls->undigested;
}

bool tls_is_established(const struct tls *tls)
{
    return tls->is_established;
}

bool tls_speaks_h2(const struct tls *tls)
{
    char *protocol = NULL;
    word16 len = 0;
    return wolfSSL_ALPN_GetProtocol(tls->wolf, &protocol, &len) == WOLFSSL_SUCCESS &&
           slice_equal(slice_make(protocol, len), S("h2"));
}

bool tls_send(struct tls *tls, struct slice plain, struct buffer *wire_out)
{
    assert(tls->is_established && plain.len <= INT_MAX);
    tls->wire_out = wire_out;
    buffer_reserve(wire_out, plain.len + (plain.len / TLS_RECORD_MAX + 1) * RECORD_OVERHEAD_MAX);
    return wolfSSL_write(tls->wolf, plain.data, (int)plain.len) == (int)plain.len;
}

void tls_send_close(struct tls *tls, struct buffer *wire_out)
{
    tls->wire_out = wire_out;
    if (tls->is_established)
        wolfSSL_shutdown(tls->wolf);
}

static bool peer_refused_certificate(const struct tls *tls)
{
    WOLFSSL_ALERT_HISTORY history;
    if (wolfSSL_get_alert_history(tls->wolf, &history) != WOLFSSL_SUCCESS)
        return false;
    int alert = history.last_rx.code;
    return alert == unknown_ca || (alert >= bad_certificate && alert <= certificate_unknown);
}

enum tls_failure tls_failure(const struct tls *tls)
{
    switch (tls->error) {
    case ASN_NO_SIGNER_E:
    case ASN_SELF_SIGNED_E:
    case ASN_SIG_CONFIRM_E:
        return TLS_FAILURE_UNTRUSTED;
    case ASN_BEFORE_DATE_E:
    case ASN_AFTER_DATE_E:
        return TLS_FAILURE_EXPIRED;
    case DOMAIN_NAME_MISMATCH:
    case IPADDR_MISMATCH:
        return TLS_FAILURE_WRONG_NAME;
    default:
        return peer_refused_certificate(tls) ? TLS_FAILURE_WE_ARE_UNTRUSTED : TLS_FAILURE_OTHER;
    }
}
