/* An HTTP request or reply, and carrying one over a link.
 *
 * The gateway's own codecs will not do here: they cannot write a request that contradicts itself,
 * and they would turn away the very requests that the witness is there to see. */
#pragma once

#include "base/arena.h"
#include "verify/link.h"

#define MESSAGE_HEAD_MAX (64 * KIB)
#define MESSAGE_BODY_MAX (8 * MIB)
enum {
    MESSAGE_FIELDS_MAX = 128,
    REQUEST_TIMEOUT_MS = 10000, /* a server waits this long for each */
    REQUESTS_MAX = 10000        /* on one connection */
};

struct header {
    struct slice name, value;
};

/* The zero value is empty. The first line is held as HTTP/2 has it: ":method", ":path",
 * ":authority" and ":status". */
struct message {
    struct arena arena;
    struct header fields[MESSAGE_FIELDS_MAX];
    size_t count, head_size;
    struct buffer body;
    bool ends_connection;
};

/* Each copies, and fails if the message would be over its bound. */
bool message_add(struct message *message, struct slice name, struct slice value);
bool message_add_body(struct message *message, struct slice bytes);

/* The first value of that name in any case, or nothing. */
struct slice message_field(const struct message *message, struct slice name);

/* 0 if it has none. */
unsigned message_status(const struct message *message);

/* Wipes it, since a request may hold a credential, and leaves it empty. */
void message_clear(struct message *message);

/* Each sends a request that has no body, and returns whether the whole reply came. */
MUST_CHECK bool http1_ask(struct link *link, const struct message *request, struct message *reply);

struct http2;
struct http2 *http2_open(struct link *link);
MUST_CHECK bool http2_ask(struct http2 *client, const struct message *request,
                          struct message *reply);
void http2_close(struct http2 *client); /* accepts NULL */

/* Is given each head, and whatever could not be read as one in the request's body. */
typedef void message_handler(void *context, const struct message *request, struct message *reply);

/* Each returns when the connection is over. */
void http1_serve(struct link *link, message_handler *handler, void *context);
void http2_serve(struct link *link, message_handler *handler, void *context);
