#include "rig/script.h"

#include "base/cursor.h"

static struct slice take_until_marker(struct slice *script)
{
    const char *marker = script->len ? memmem(script->data, script->len, "@@", 2) : NULL;
    struct slice taken = slice_first(*script, marker ? (size_t)(marker - script->data) : SIZE_MAX);
    *script = slice_skip(*script, taken.len);
    return taken;
}

bool script_next(struct slice *script, struct step *step)
{
    take_until_marker(script);
    if (script->len < 3)
        return false;
    step->verb = script->data[2];
    *script = slice_skip(*script, 3);
    step->bytes = take_until_marker(script);
    return true;
}

static void add_frame(uint64_t type, struct slice flags_and_stream, struct slice payload,
                      struct buffer *out)
{
    struct cursor in = cursor_over(flags_and_stream);
    buffer_add_number(out, payload.len, 3);
    buffer_add_number(out, type, 1);
    buffer_add_number(out, cursor_number(&in, 1), 1);
    buffer_add_number(out, cursor_number(&in, 1), 4);
    buffer_add(out, payload);
}

void script_write_frame(struct slice bytes, struct buffer *out)
{
    struct cursor in = cursor_over(bytes);
    uint64_t type = cursor_number(&in, 1);
    struct slice flags_and_stream = cursor_bytes(&in, 2);
    add_frame(type, flags_and_stream, in.rest, out);
}

/* RFC 7541 sections 5.1 and 5.2. */
static void add_literal(struct slice text, struct buffer *out)
{
    buffer_add_number(out, size_min(text.len, 127), 1);
    for (size_t rest = text.len - 127; text.len >= 127; rest >>= 7) {
        buffer_add_number(out, (rest & 127) | (rest > 127 ? 128 : 0), 1);
        if (rest <= 127)
            break;
    }
    buffer_add(out, text);
}

void script_write_headers(struct slice bytes, struct buffer *out)
{
    enum {
        HEADERS = 1
    };
    struct buffer block = {0};
    struct cursor in = cursor_over(bytes);
    struct slice flags_and_stream = cursor_bytes(&in, 2);
    while (in.rest.len) {
        struct slice line = slice_split(&in.rest, '\n');
        buffer_add_char(&block, 0);
        add_literal(slice_split(&line, ' '), &block);
        add_literal(line, &block);
    }
    add_frame(HEADERS, flags_and_stream, buffer_view(&block), out);
    buffer_free(&block);
}

void script_write_message(struct slice bytes, struct buffer *out)
{
    for (struct slice line; (line = slice_split(&bytes, '\n')).len;) {
        buffer_add(out, line);
        buffer_add(out, S("\r\n"));
    }
    buffer_printf(out, "Content-Length: %zu\r\n\r\n", bytes.len);
    buffer_add(out, bytes);
}
