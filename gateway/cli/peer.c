#include "cli/peer.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "io/socket.h"

enum {
    DIAL_MS = 10000,
    ADDRESSES_MAX = 4
};

static const char *option_or(const struct invocation *call, const char *name, const char *variable)
{
    const char *value = cli_option(call, name);
    if (value)
        return value;
    value = getenv(variable);
    return value && *value ? value : NULL;
}

static bool read_host_and_port(struct peer *peer, struct error *error)
{
    struct endpoint endpoint;
    struct authority authority;
    if (endpoint_parse(&endpoint, slice_of(peer->where), 0)) {
        peer->host = arena_printf(&peer->arena, "%s", address_text(&endpoint.address).text);
        peer->port = endpoint.port;
    } else if (authority_parse(&authority, slice_of(peer->where)) && authority.port &&
               !hostname_is_numeric(&authority.host)) {
        peer->host = arena_copy(&peer->arena, hostname_slice(&authority.host)).data;
        peer->port = authority.port;
    } else {
        return FAIL(error, "\"%s\" is not HOST:PORT, such as gateway.example.com:7443",
                    peer->where);
    }
    return true;
}

static bool load_credentials(struct peer *peer, const struct invocation *call, struct error *error)
{
    const char *roots_path = option_or(call, "cacert", "POSTERN_CACERT");
    const char *certificate_path = option_or(call, "cert", "POSTERN_CERT");
    const char *key_path = option_or(call, "key", "POSTERN_KEY");
    if (!roots_path || !certificate_path)
        return FAIL(error, "calling %s needs --cacert, --cert and --key", peer->where);
    key_path = key_path ? key_path : certificate_path;

    peer->tls = tls_mutual_context_of_files(
        tls_mutual_client_context, (struct tls_files){certificate_path, key_path, roots_path}, NULL,
        error);
    return peer->tls || FAIL_CONTEXT(error, "--cacert %s --cert %s --key %s", roots_path,
                                     certificate_path, key_path);
}

static bool find_configured_socket(struct peer *peer, const struct invocation *call,
                                   struct error *error)
{
    struct config *config = cli_load_config(cli_option(call, "config"), error);
    if (!config)
        return FAIL(error, "%s (--socket PATH reaches a gateway without the file)", error->text);
    peer->where = arena_printf(&peer->arena, "%s", config->control_socket);
    config_free(config);
    return true;
}

bool peer_find(struct peer *peer, const struct invocation *call, struct error *error)
{
    *peer = (struct peer){.where = cli_option(call, "socket")};
    if (peer->where && cli_flag(call, "connect"))
        return FAIL(error, "give either --socket or --connect");
    if (!peer->where && (peer->where = option_or(call, "connect", "POSTERN_CONNECT")))
        return read_host_and_port(peer, error) && load_credentials(peer, call, error);
    if (cli_flag(call, "cacert") || cli_flag(call, "cert") || cli_flag(call, "key"))
        return FAIL(error, "--cacert, --cert and --key are for --connect HOST:PORT");
    return peer->where || find_configured_socket(peer, call, error);
}

void peer_free(struct peer *peer)
{
    tls_context_free(peer->tls);
    arena_free(&peer->arena);
}

/* A command has nothing else to do meanwhile, so it waits. On failure errno is the cause. */
static int dial_address(const struct addrinfo *found, uint16_t port)
{
    union socket_address address = {0};
    memcpy(&address, found->ai_addr, size_min(found->ai_addrlen, sizeof address));
    int fd = socket_dial(SOCK_STREAM,
                         &(struct endpoint){socket_address_endpoint(&address).address, port});
    if (fd < 0)
        return -1;

    int cause = ETIMEDOUT;
    if (poll(&(struct pollfd){fd, POLLOUT}, 1, DIAL_MS) > 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    errno = cause;
    return socket_keep_if(cause == 0, fd);
}

static int dial_tcp(const struct peer *peer, bool *is_absent, struct error *error)
{
    struct addrinfo *list = NULL;
    int fault =
        getaddrinfo(peer->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
    if (fault) {
        error_set(error, "cannot find %s: %s", peer->host, gai_strerror(fault));
        return -1;
    }

    /* A refusal says more than another address's lack of a route, so it is the one reported. */
    int fd = -1;
    size_t tried = 0;
    for (struct addrinfo *at = list; at && fd < 0 && tried++ < ADDRESSES_MAX; at = at->ai_next) {
        fd = dial_address(at, peer->port);
        if (fd < 0 && !*is_absent) {
            *is_absent = errno == ECONNREFUSED;
            error_set_errno(error, "cannot reach %s", peer->where);
        }
    }
    freeaddrinfo(list);
    return fd;
}

int peer_dial(const struct peer *peer, bool *is_absent, struct error *error)
{
    *is_absent = false;
    if (peer->tls)
        return dial_tcp(peer, is_absent, error);
    int fd = socket_dial_unix(peer->where);
    if (fd < 0) {
        *is_absent = errno == ENOENT || errno == ECONNREFUSED;
        error_set_errno(error, "cannot reach %s", peer->where);
    }
    return fd;
}
