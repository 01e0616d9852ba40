/* The socket pair between the supervisor and one of the relay's workers.
 *
 * A message is a type, a length and a body of numbers and blobs. Each end dispatches through a
 * table of its own, which is the list of what the other end may say; anything else ends the
 * channel. */
#pragma once

#include "base/cursor.h"
#include "io/conn.h"

/* Bodies: uN is a big-endian number of N bytes, bN a blob behind a length of N bytes. */
enum message {
    /* to a worker */
    MESSAGE_SETTINGS,     /* see settings.h */
    MESSAGE_OWN_NETWORKS, /* networks: the appliance's own addresses, whenever they change */
    MESSAGE_CHANGE,       /* u8 serial, b4 the parts below, which take effect as one */
    MESSAGE_START,
    MESSAGE_LEAF,     /* u8 ticket, u8 renewal time, b2 certificate, b2 key (both empty if none), u1
                         whether that is for asking too fast */
    MESSAGE_TOKEN,    /* b1 secret's name, u8 its serial, b2 scope, u1 state, u8 serial, u4 ms for
                         which it is usable, u4 and fresh, b4 value; ready with no value means "look
                         again" */
    MESSAGE_NARROWED, /* u4 mark, u1 false if it failed; every worker has applied the outcome */
    MESSAGE_AUDIT_STATE, /* u1 whether records can be written */
    MESSAGE_LAST_MOMENT, /* u8 uptime at which to stop, unless it is told another; 0 for never */
    MESSAGE_DRAIN,       /* u1 whether requests in flight may finish */

    /* the parts of a change */
    MESSAGE_UPSTREAM,    /* networks: upstream.networks; b4 the proxy's login */
    MESSAGE_CAPS,        /* `struct caps`, with `total_memory` filled in */
    MESSAGE_SECRET,      /* b1 name, u1 kind, u1 state, u8 serial or 0 to forget it, b4 its value */
    MESSAGE_POLICY,      /* b1 name, b4 canonical text */
    MESSAGE_POLICY_GONE, /* b1 key */
    MESSAGE_SANDBOX,     /* u4 mark, the address, b1 policy's key, u1 whether that is a narrowing
                            which MESSAGE_NARROWED will follow, b1 key of the policy that it has
                            narrowed from, b2 context, b2 CA certificate,      b4 address book, b2 its
                            inbound openings */
    MESSAGE_SANDBOX_GONE, /* u4 mark */

    /* to the supervisor */
    MESSAGE_READY,
    MESSAGE_APPLIED,    /* u8 serial; what it cut is cut, and all records so far have been sent */
    MESSAGE_WANT_LEAF,  /* u8 ticket, u4 mark, b1 host */
    MESSAGE_WANT_TOKEN, /* u4 mark, b1 secret's name, b2 scope, u8 serial of one that was refused */
    MESSAGE_WANT_NARROWING, /* u4 mark, b1 key of the policy that asks for it, b1 target's name */
    MESSAGE_RECORDS,        /* audit records, back to back */
    MESSAGE_COUNT
};

/* Reads all of `body`. False means that the peer has broken the protocol. */
typedef bool message_handler(void *owner, struct cursor *body);

struct channel_role {
    message_handler *handlers[MESSAGE_COUNT];
    size_t body_max;
    void (*on_closed)(void *owner); /* the peer has gone, or has broken the protocol */
};

struct channel {
    struct conn *conn; /* NULL when closed */
    const struct channel_role *role;
    void *owner;
};

/* Takes over `fd`. */
MUST_CHECK bool channel_open(struct channel *channel, struct loop *loop, int fd,
                             const struct channel_role *role, void *owner);

/* Sends `body`, which may be NULL, and wipes it. On a closed channel the message is dropped. */
void channel_send(struct channel *channel, enum message type, struct buffer *body);

/* Adds a message to `out`, as one part of a larger one, and wipes `body`. */
void channel_pack(struct buffer *out, enum message type, struct buffer *body);

/* Dispatches such parts. False if one is refused or cut short. */
MUST_CHECK bool channel_unpack(struct slice parts, const struct channel_role *role, void *owner);

/* Sends what is queued first. No event follows. */
void channel_close(struct channel *channel);
