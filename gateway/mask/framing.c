#include "mask/framing.h"

#include "base/cursor.h"

struct framing framing_for(const struct head *reply)
{
    static const struct {
        struct slice prefix;
        enum framing_kind kind;
    } types[] = {
        {SLICE_INIT("application/grpc-web-text"), FRAMING_NONE},
        {SLICE_INIT("application/grpc"), FRAMING_GRPC},
        {SLICE_INIT("application/connect+"), FRAMING_GRPC},
        {SLICE_INIT("application/vnd.amazon.eventstream"), FRAMING_EVENT_STREAM},
    };
    if (reply->is_websocket)
        return (struct framing){FRAMING_WEBSOCKET};

    const struct field *type = fields_find(&reply->fields, S("content-type"));
    for (size_t i = 0; type && i < COUNT_OF(types); i++)
        if (slice_equal_nocase(slice_first(type->value, types[i].prefix.len), types[i].prefix))
            return (struct framing){types[i].kind};
    return (struct framing){FRAMING_NONE};
}

/* Reads the prefix so far. The cursor fails unless it is whole. */
static uint64_t read_length(enum framing_kind kind, struct cursor *prefix, bool *is_opaque)
{
    if (kind == FRAMING_EVENT_STREAM) {
        uint64_t total = cursor_number(prefix, 4);
        return total > 4 ? total - 4 : 0;
    }
    uint64_t flags = cursor_number(prefix, 1);
    if (kind == FRAMING_GRPC) {
        /* Compressed, and perhaps the last message. No byte of a value may pass for these flags:
         * the cut would tell of that byte, and leave those before it unmasked. */
        *is_opaque = (flags & ~UINT64_C(0x82)) == 1;
        return cursor_number(prefix, 4);
    }

    /* RFC 6455 section 5.2: the reserved bits are for extensions, and only a client masks. */
    uint64_t len = cursor_number(prefix, 1);
    *is_opaque = flags & 0x70 || len & 0x80;
    return len == 126 ? cursor_number(prefix, 2) : len == 127 ? cursor_number(prefix, 8) : len;
}

struct piece framing_next(struct framing *framing, struct slice *rest)
{
    struct piece piece = {*rest, .is_text = true};
    if (framing->left) {
        piece.bytes = slice_first(*rest, framing->left < rest->len ? framing->left : rest->len);
        framing->left -= piece.bytes.len;
        piece.ends_message = framing->left == 0;
    } else if (framing->kind != FRAMING_NONE) {
        struct cursor prefix = {.failed = true};
        for (piece.bytes.len = 0; prefix.failed && piece.bytes.len < rest->len;) {
            framing->prefix[framing->prefix_len++] = (uint8_t)rest->data[piece.bytes.len++];
            prefix = cursor_over(slice_make(framing->prefix, framing->prefix_len));
            framing->left = read_length(framing->kind, &prefix, &piece.is_opaque);
        }
        if (!prefix.failed)
            framing->prefix_len = 0;
        else
            framing->left = 0;
        piece.is_text = framing->kind != FRAMING_WEBSOCKET;
        piece.ends_message = !prefix.failed && framing->left == 0;
    }
    *rest = slice_skip(*rest, piece.bytes.len);
    return piece;
}
