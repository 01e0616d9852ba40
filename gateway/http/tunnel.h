/* A connection whose bytes are a stream's body, unread: a WebSocket after its handshake, or a raw
 * TCP grant. The stream's end is the connection's half-close. */
#pragma once

#include "http/stream.h"
#include "io/conn.h"

/* Takes over `conn`, and returns a stream that the caller joins at once. The tunnel frees itself.
 */
struct stream *tunnel_open(struct conn *conn);

/* The same for a connection that is still dialling. If that fails, the abort says so. */
struct stream *tunnel_open_dialling(struct conn *conn);

/* The same, in the place of `stream`, which is joined and has sent no end. */
void tunnel_take_over(struct conn *conn, struct stream *stream);
