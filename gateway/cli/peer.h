/* Where the running gateway is, and connecting to it. */
#pragma once

#include "cli/command.h"
#include "tls/tls.h"

/* The options of every command that calls the gateway. */
// clang-format off
#define OPTIONS_PEER \
    {"socket", .value = "PATH", .help = "the control socket; default: the configuration's"}, \
    {"connect", .value = "HOST:PORT", .help = "use the TCP listener; default: $POSTERN_CONNECT"}, \
    {"cacert", .value = "FILE", .help = "the CA of its certificate; default: $POSTERN_CACERT"}, \
    {"cert", .value = "FILE", .help = "the caller's certificate; default: $POSTERN_CERT"}, \
    {"key", .value = "FILE", .help = "its key; default: $POSTERN_KEY, or the same file"}
// clang-format on

struct peer {
    const char *where;       /* the socket's path, or HOST:PORT as it was typed */
    struct tls_context *tls; /* NULL for the socket, and so is the next */
    const char *host;
    uint16_t port;
    struct arena arena;
};

/* Goes by --socket, then by --connect or its variable, and only then reads the configuration.
 * It connects to nothing. Call peer_free() whether or not it succeeds. */
MUST_CHECK bool peer_find(struct peer *peer, const struct invocation *call, struct error *error);
void peer_free(struct peer *peer);

/* A connected socket, or -1. `*is_absent` then says whether nothing listens there. */
int peer_dial(const struct peer *peer, bool *is_absent, struct error *error);
