/* Where the messages in a reply's body end, for the formats that say so by a length. */
#pragma once

#include "http/message.h"

enum framing_kind {
    FRAMING_NONE,
    FRAMING_GRPC,         /* also gRPC-Web and Connect */
    FRAMING_EVENT_STREAM, /* AWS's */
    FRAMING_WEBSOCKET
};

/* It is plain data: a copy goes on from the same place. */
struct framing {
    enum framing_kind kind;
    uint8_t prefix[10];
    size_t prefix_len;
    uint64_t left; /* of the present message, once its prefix is whole */
};

struct framing framing_for(const struct head *reply);

struct piece {
    struct slice bytes;
    /* False only for a WebSocket frame's header. Other prefixes are searched like any text, since a
     * guest may be able to choose a reply's Content-Type. */
    bool is_text;
    bool ends_message;
    bool is_opaque; /* a message begins that is compressed or masked */
};

/* Takes at least one byte off `*rest`, which is not empty. */
struct piece framing_next(struct framing *framing, struct slice *rest);
