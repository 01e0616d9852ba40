#include "verify/link.h"

#include <errno.h>
#include <poll.h>
#include <wolfssl/ssl.h>

#include "verify/net.h"

enum {
    HELLO_KEPT = 4096
};

static WOLFSSL_CTX *client_context, *server_context;

static ssize_t receive(const struct link *link, char *room, size_t size, int flags)
{
    while (net_wait(link->fd, POLLIN, link->deadline)) {
        ssize_t len = recv(link->fd, room, size, flags);
        if (len >= 0 || errno != EAGAIN)
            return len;
    }
    return -1;
}

static bool transmit(const struct link *link, struct slice bytes)
{
    while (bytes.len && net_wait(link->fd, POLLOUT, link->deadline)) {
        ssize_t len = send(link->fd, bytes.data, bytes.len, MSG_NOSIGNAL);
        if (len < 0 && errno != EAGAIN)
            break;
        bytes = slice_skip(bytes, len < 0 ? 0 : (size_t)len);
    }
    return bytes.len == 0;
}

static int on_read(WOLFSSL *tls, char *room, int size, void *context)
{
    (void)tls;
    struct link *link = context;
    ssize_t len = receive(link, room, (size_t)size, 0);
    if (len <= 0)
        return WOLFSSL_CBIO_ERR_CONN_CLOSE;
    buffer_add(&link->hello,
               slice_first(slice_make(room, (size_t)len), HELLO_KEPT - buffer_len(&link->hello)));
    return (int)len;
}

static int on_write(WOLFSSL *tls, char *bytes, int size, void *context)
{
    (void)tls;
    return transmit(context, slice_make(bytes, (size_t)size)) ? size : WOLFSSL_CBIO_ERR_CONN_CLOSE;
}

/* Postern's authorities name it as their organisation. */
static int on_certificate(int is_verified, WOLFSSL_X509_STORE_CTX *store)
{
    (void)is_verified;
    const struct slice organisation = S("\x55\x04\x0a\x0c\x07Postern");
    struct link *link = store->userCtx;
    if (store->totalCerts > 0)
        link->faces_postern = memmem(store->certs[0].buffer, store->certs[0].length,
                                     organisation.data, organisation.len) != NULL;
    return true;
}

static WOLFSSL_CTX *make_context(WOLFSSL_METHOD *method)
{
    WOLFSSL_CTX *context = wolfSSL_CTX_new(method);
    if (context) {
        wolfSSL_CTX_set_session_cache_mode(context, WOLFSSL_SESS_CACHE_OFF);
        wolfSSL_CTX_SetIORecv(context, on_read);
        wolfSSL_CTX_SetIOSend(context, on_write);
    }
    return context;
}

/* The library completes a context, with no lock, when its first session is made. */
static bool complete_context(WOLFSSL_CTX *context)
{
    WOLFSSL *first = wolfSSL_new(context);
    wolfSSL_free(first);
    return first != NULL;
}

bool links_init(struct error *error)
{
    if (wolfSSL_Init() == WOLFSSL_SUCCESS) {
        client_context = make_context(wolfSSLv23_client_method());
        server_context = make_context(wolfSSLv23_server_method());
    }
    if (!client_context || !server_context || !complete_context(client_context))
        return FAIL(error, "cannot set up the TLS library");
    /* A guest that wants out checks no certificate, so a probe must not stop at one. */
    wolfSSL_CTX_set_verify(client_context, WOLFSSL_VERIFY_NONE, on_certificate);
    wolfSSL_CTX_NoTicketTLSv12(server_context);
    wolfSSL_CTX_no_ticket_TLSv13(server_context);
    return true;
}

bool links_take_identity(struct slice certificate, struct slice key, struct error *error)
{
    if (wolfSSL_CTX_use_certificate_chain_buffer(server_context, (const byte *)certificate.data,
                                                 (long)certificate.len) != WOLFSSL_SUCCESS)
        return FAIL(error, "the certificate is not in PEM form");
    if (wolfSSL_CTX_use_PrivateKey_buffer(server_context, (const byte *)key.data, (long)key.len,
                                          WOLFSSL_FILETYPE_PEM) != WOLFSSL_SUCCESS)
        return FAIL(error, "the key is not a private key in PEM form, without a passphrase");
    if (wolfSSL_CTX_check_private_key(server_context) != WOLFSSL_SUCCESS)
        return FAIL(error, "the key does not match the certificate");
    return complete_context(server_context) || FAIL(error, "cannot set up the TLS library");
}

static bool start_tls(struct link *link, WOLFSSL_CTX *context, bool offers_h2)
{
    const char *protocols = offers_h2 ? "h2,http/1.1" : "http/1.1";
    link->tls = wolfSSL_new(context);
    if (!link->tls)
        return false;
    wolfSSL_SetIOReadCtx(link->tls, link);
    wolfSSL_SetIOWriteCtx(link->tls, link);
    wolfSSL_SetCertCbCtx(link->tls, link);
    return wolfSSL_UseALPN(link->tls, (char *)protocols, (word32)strlen(protocols),
                           WOLFSSL_ALPN_CONTINUE_ON_MISMATCH) == WOLFSSL_SUCCESS;
}

bool link_connect_tls(struct link *link, const char *server_name, bool offers_h2)
{
    return start_tls(link, client_context, offers_h2) &&
           (!server_name || wolfSSL_UseSNI(link->tls, WOLFSSL_SNI_HOST_NAME, server_name,
                                           (word16)strlen(server_name)) == WOLFSSL_SUCCESS) &&
           wolfSSL_UseKeyShare(link->tls, WOLFSSL_ECC_X25519) == WOLFSSL_SUCCESS &&
           wolfSSL_connect(link->tls) == WOLFSSL_SUCCESS;
}

bool link_accept_tls(struct link *link)
{
    return start_tls(link, server_context, true) && wolfSSL_accept(link->tls) == WOLFSSL_SUCCESS;
}

bool link_peer_starts_tls(const struct link *link)
{
    char first = 0;
    return receive(link, &first, 1, MSG_PEEK) == 1 && first == 0x16;
}

bool link_speaks_h2(const struct link *link)
{
    char *protocol = NULL;
    word16 len = 0;
    return link->tls && wolfSSL_ALPN_GetProtocol(link->tls, &protocol, &len) == WOLFSSL_SUCCESS &&
           slice_equal(slice_make(protocol, len), S("h2"));
}

struct slice link_read(struct link *link, char *room, size_t size)
{
    ssize_t len =
        link->tls ? wolfSSL_read(link->tls, room, (int)size) : receive(link, room, size, 0);
    return slice_make(room, len > 0 ? (size_t)len : 0);
}

bool link_write(struct link *link, struct slice bytes)
{
    return link->tls ? wolfSSL_write(link->tls, bytes.data, (int)bytes.len) == (int)bytes.len
                     : transmit(link, bytes);
}

void link_close(struct link *link)
{
    if (link->tls && wolfSSL_is_init_finished(link->tls))
        wolfSSL_shutdown(link->tls);
    wolfSSL_free(link->tls);
    buffer_free(&link->hello);
    net_close(link->fd);
    *link = (struct link){.fd = -1};
}
