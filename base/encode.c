#include "base/encode.h"

/* Takes one character off `*text`: a UTF-8 sequence if one is there and wanted, else one byte. */
static uint32_t take_character(struct slice *text, bool reads_utf8)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text->data;
    size_t len = bytes[0] >= 0xf8   ? 1
                 : bytes[0] >= 0xf0 ? 4
                 : bytes[0] >= 0xe0 ? 3
                 : bytes[0] >= 0xc0 ? 2
                                    : 1;

    bool is_valid = reads_utf8 && len > 1 && len <= text->len;
    uint32_t code = bytes[0] & 0x7fU >> len;
    for (size_t i = 1; i < len && is_valid; i++) {
        is_valid = bytes[i] >> 6 == 2;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    is_valid = is_valid && code >= smallest[len] && code <= 0x10ffff && code >> 11 != 0xd800 >> 11;
    *text = slice_skip(*text, is_valid ? len : 1);
    return is_valid ? code : bytes[0];
}

static void add_json_escape(struct buffer *out, uint32_t code)
{
    if (code == '"' || code == '\\')
        buffer_add(out, slice_make((char[]){'\\', (char)code}, 2));
    else if (code <= 0xffff)
        buffer_printf(out, "\\u%04x", code);
    else
        buffer_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
}

static bool is_json_plain(char c)
{
    return (unsigned char)c >= ' ' && (unsigned char)c < 0x7f && c != '"' && c != '\\';
}

static void add_json(struct buffer *out, struct slice text, bool reads_utf8)
{
    buffer_add_char(out, '"');
    while (text.len) {
        size_t plain = 0;
        while (plain < text.len && is_json_plain(text.data[plain]))
            plain++;
        buffer_add(out, slice_first(text, plain));
        text = slice_skip(text, plain);
        if (text.len)
            add_json_escape(out, take_character(&text, reads_utf8));
    }
    buffer_add_char(out, '"');
}

void encode_json_string(struct buffer *out, struct slice bytes)
{
    add_json(out, bytes, false);
}

void encode_json_utf8(struct buffer *out, struct slice text)
{
    add_json(out, text, true);
}

void encode_percent(struct buffer *out, struct slice bytes)
{
    for (size_t i = 0; i < bytes.len; i++) {
        if (slice_is_word(slice_make(bytes.data + i, 1), "-._~"))
            buffer_add_char(out, bytes.data[i]);
        else
            buffer_printf(out, "%%%02X", (unsigned char)bytes.data[i]);
    }
}

void encode_base64(struct buffer *out, struct slice bytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    while (bytes.len) {
        size_t len = size_min(bytes.len, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < len; i++)
            group |= (uint32_t)(unsigned char)bytes.data[i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            buffer_add_char(out, (char)(i <= len ? digits[group >> (18 - 6 * i) & 63] : '='));
        bytes = slice_skip(bytes, len);
    }
}

void encode_base64url(struct buffer *out, struct slice bytes)
{
    size_t from = buffer_len(out);
    encode_base64(out, bytes);
    for (size_t i = out->start + from; i < out->end; i++) {
        if (out->data[i] == '=')
            out->end = i;
        else if (out->data[i] == '+' || out->data[i] == '/')
            out->data[i] = out->data[i] == '+' ? '-' : '_';
    }
}

void encode_basic_login(struct buffer *out, struct slice user, struct slice password)
{
    struct buffer pair = SECRET_BUFFER;
    buffer_add(&pair, user); /* not by printf, after which each request would wipe the stack */
    buffer_add_char(&pair, ':');
    buffer_add(&pair, password);
    buffer_add(out, S("Basic "));
    encode_base64(out, buffer_view(&pair));
    buffer_wipe(&pair);
}
