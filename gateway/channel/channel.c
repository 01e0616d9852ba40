#include "channel/channel.h"

static void hang_up(struct channel *channel)
{
    conn_close(channel->conn, CONN_RESET);
    channel->conn = NULL;
    channel->role->on_closed(channel->owner);
}

enum dispatch {
    DISPATCH_DONE,
    DISPATCH_INCOMPLETE,
    DISPATCH_REFUSED
};

/* Takes one message off `*rest`, if all of it is there. */
static enum dispatch dispatch(struct slice *rest, const struct channel_role *role, void *owner)
{
    struct cursor frame = cursor_over(*rest);
    uint64_t type = cursor_number(&frame, 1);
    size_t len = cursor_number(&frame, 4);
    if (frame.failed)
        return DISPATCH_INCOMPLETE;

    message_handler *handler = type < MESSAGE_COUNT ? role->handlers[type] : NULL;
    bool is_permitted = handler && len <= role->body_max;
    struct cursor body = cursor_over(cursor_bytes(&frame, len));
    if (is_permitted && frame.failed)
        return DISPATCH_INCOMPLETE;
    *rest = frame.rest;
    if (is_permitted && handler(owner, &body) && cursor_finished(&body))
        return DISPATCH_DONE;
    report("a message of type %u between supervisor and relay was refused", (unsigned)type);
    return DISPATCH_REFUSED;
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct channel *channel = owner;
    struct slice rest = bytes;
    enum dispatch outcome = DISPATCH_DONE;
    while (channel->conn && outcome == DISPATCH_DONE)
        outcome = dispatch(&rest, channel->role, channel->owner);
    if (outcome == DISPATCH_REFUSED)
        hang_up(channel);
    return bytes.len - rest.len;
}

bool channel_unpack(struct slice parts, const struct channel_role *role, void *owner)
{
    while (parts.len)
        if (dispatch(&parts, role, owner) != DISPATCH_DONE)
            return false;
    return true;
}

static void on_end(void *owner, enum conn_end end)
{
    (void)end;
    hang_up(owner);
}

bool channel_open(struct channel *channel, struct loop *loop, int fd,
                  const struct channel_role *role, void *owner)
{
    static const struct conn_events events = {.on_data = on_data, .on_end = on_end};
    *channel = (struct channel){.conn = conn_open(loop, fd, NULL), .role = role, .owner = owner};
    if (!channel->conn)
        return false;
    conn_carry_secrets(channel->conn);
    conn_own(channel->conn, &events, channel);
    return true;
}

void channel_pack(struct buffer *out, enum message type, struct buffer *body)
{
    out->is_secret = true;
    buffer_add_number(out, type, 1);
    buffer_add_blob(out, body ? buffer_view(body) : S(""), 4);
    if (body)
        buffer_wipe(body);
}

void channel_send(struct channel *channel, enum message type, struct buffer *body)
{
    if (channel->conn)
        channel_pack(conn_output(channel->conn), type, body);
    else if (body)
        buffer_wipe(body);
}

void channel_close(struct channel *channel)
{
    conn_close(channel->conn, CONN_CLOSE);
    channel->conn = NULL;
}
