#include "rig/transcript.h"

#include <nghttp2/nghttp2.h>

#include "base/cursor.h"
#include "fuzz.h"

struct reading {
    struct slice rest;
    struct arena *arena;
    struct said *first, *last;
};

static struct said *add_message(struct reading *reading)
{
    struct said *said = ARENA_NEW(reading->arena, struct said, 1);
    *(reading->last ? &reading->last->next : &reading->first) = said;
    return reading->last = said;
}

static bool is_token(struct slice text)
{
    return text.len && slice_is_word(text, "!#$%&'*+-.^_`|~");
}

static bool is_value(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (ascii_is_control(text.data[i]) && text.data[i] != '\t')
            return false;
    return true;
}

static bool is_word(struct slice text)
{
    return text.len && is_printable(text) && !slice_has_any(text, " \n");
}

static size_t count_fields(const struct said *said, struct slice name)
{
    size_t count = 0;
    for (size_t i = 0; i < said->fields.count; i++)
        count += slice_equal_nocase(said->fields.items[i].name, name);
    return count;
}

/* False if the bytes stop first. */
static bool take_line(struct reading *reading, struct slice *line)
{
    if (!slice_has_any(reading->rest, "\n"))
        return false;
    *line = slice_split(&reading->rest, '\n');
    REQUIRE(slice_ends_with(*line, S("\r")));
    line->len--;
    CHECK(is_value(*line), "a control character in \"%.*s\"", SLICE_ARG(*line));
    return true;
}

static bool take_fields(struct reading *reading, struct said *said)
{
    for (struct slice line; take_line(reading, &line);) {
        if (line.len == 0)
            return true;
        REQUIRE(slice_has_any(line, ":"));
        struct slice name = slice_split(&line, ':');
        CHECK(is_token(name), "\"%.*s\" is no field's name", SLICE_ARG(name));
        fields_add(&said->fields, reading->arena, (struct field){name, slice_trim(line)});
    }
    return false;
}

static bool take_bytes(struct reading *reading, struct said *said, uint64_t len)
{
    struct slice bytes = slice_first(reading->rest, len);
    arena_append(reading->arena, &said->body, bytes);
    reading->rest = slice_skip(reading->rest, bytes.len);
    return bytes.len == len;
}

static bool take_chunks(struct reading *reading, struct said *said)
{
    for (struct slice line; take_line(reading, &line);) {
        uint64_t len = 0;
        REQUIRE(line.len > 0 && line.len <= 8);
        for (size_t i = 0; i < line.len; i++) {
            REQUIRE(ascii_hex_value(line.data[i]) >= 0);
            len = 16 * len + (uint64_t)ascii_hex_value(line.data[i]);
        }
        if (len == 0)
            return take_fields(reading, said);
        if (!take_bytes(reading, said, len) || !take_line(reading, &line))
            break;
        REQUIRE(line.len == 0);
    }
    return false;
}

static bool take_body(struct reading *reading, struct said *said)
{
    const struct field *length = fields_find(&said->fields, S("content-length"));
    const struct field *coding = fields_find(&said->fields, S("transfer-encoding"));
    uint64_t len = said->status ? UINT64_MAX : 0;
    REQUIRE(!length || slice_to_number(length->value, UINT64_MAX, &len));
    REQUIRE(!coding || slice_equal(coding->value, S("chunked")));
    bool is_whole = coding ? take_chunks(reading, said) : take_bytes(reading, said, len);
    REQUIRE(count_fields(said, S("content-length")) + count_fields(said, S("transfer-encoding")) <=
            1);
    return is_whole;
}

struct said *transcript_h1_requests(struct slice bytes, bool may_upgrade, struct arena *arena)
{
    struct reading reading = {bytes, arena};
    for (struct slice line; take_line(&reading, &line);) {
        struct said head = {.method = slice_split(&line, ' ')};
        head.target = slice_split(&line, ' ');
        REQUIRE(is_token(head.method) && is_word(head.target) && slice_equal(line, S("HTTP/1.1")));
        if (!take_fields(&reading, &head))
            break;

        struct said *said = add_message(&reading);
        *said = head;
        said->is_whole = take_body(&reading, said);
        REQUIRE(count_fields(said, S("host")) == 1);
        said->authority = fields_find(&said->fields, S("host"))->value;
        const struct field *upgrade = fields_find(&said->fields, S("upgrade"));
        REQUIRE(!upgrade || slice_equal(upgrade->value, S("websocket")));
        if (!said->is_whole || (upgrade && may_upgrade))
            break;
    }
    return reading.first;
}

struct said *transcript_h1_replies(struct slice bytes, struct arena *arena)
{
    struct reading reading = {bytes, arena};
    for (struct slice line; take_line(&reading, &line);) {
        uint64_t status = 0;
        CHECK(slice_strip_prefix(&line, S("HTTP/1.1 ")), "no reply: %.*s", SLICE_ARG(line));
        REQUIRE(slice_to_number(slice_split(&line, ' '), 999, &status) && status >= 100);
        struct said *said = add_message(&reading);
        said->status = (unsigned)status;
        bool has_body = status == 101 || (status >= 200 && status != 204 && status != 304);
        said->is_whole = take_fields(&reading, said) && (!has_body || take_body(&reading, said));
        if (!said->is_whole)
            break;
    }
    return reading.first;
}

static void take_h2_field(struct reading *reading, struct said *said, const nghttp2_nv *field)
{
    struct slice name = arena_copy(reading->arena, slice_make(field->name, field->namelen));
    struct slice value = arena_copy(reading->arena, slice_make(field->value, field->valuelen));
    struct slice *place = slice_equal(name, S(":method"))      ? &said->method
                          : slice_equal(name, S(":path"))      ? &said->target
                          : slice_equal(name, S(":authority")) ? &said->authority
                                                               : NULL;
    uint64_t status = 0;
    if (place) {
        REQUIRE(!place->len && !said->fields.count && is_word(value));
        *place = value;
    } else if (slice_equal(name, S(":status"))) {
        REQUIRE(slice_to_number(value, 999, &status) && status >= 100);
        said->status = (unsigned)status;
    } else if (slice_equal(name, S(":scheme"))) {
        REQUIRE_EQUAL(value, S("https"));
    } else {
        /* RFC 9113 section 8.2. */
        CHECK(is_token(name) && !slice_has_any(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") &&
                  !slice_is_among(name, "host connection keep-alive transfer-encoding upgrade") &&
                  is_value(value) && slice_trim(value).len == value.len,
              "the field \"%s\" with \"%s\"", name.data, value.data);
        fields_add(&said->fields, reading->arena, (struct field){name, value});
    }
}

static void take_block(struct reading *reading, struct said *said, nghttp2_hd_inflater *inflater,
                       struct slice block)
{
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        nghttp2_ssize used = nghttp2_hd_inflate_hd3(inflater, &field, &flags,
                                                    (const uint8_t *)block.data, block.len, true);
        REQUIRE(used >= 0);
        block = slice_skip(block, (size_t)used);
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            take_h2_field(reading, said, &field);
    }
    nghttp2_hd_inflate_end_headers(inflater);
}

static struct said *message_on(struct reading *reading, uint64_t stream)
{
    struct said *said = reading->first;
    while (said && said->stream != stream)
        said = said->next;
    said = said ? said : add_message(reading);
    said->stream = stream;
    return said;
}

/* An origin behind a proxy would take the excess, or what is missing, for another request. */
static void check_length(const struct said *said)
{
    const struct field *length = fields_find(&said->fields, S("content-length"));
    uint64_t len = 0;
    if (length && said->method.len)
        REQUIRE(slice_to_number(length->value, UINT64_MAX, &len) &&
                (said->is_whole ? said->body.len == len : said->body.len <= len));
}

struct said *transcript_h2(struct slice frames, struct arena *arena)
{
    struct reading reading = {.arena = arena};
    struct slice block = {0};
    nghttp2_hd_inflater *inflater = NULL;
    REQUIRE(nghttp2_hd_inflate_new(&inflater) == 0);

    for (struct cursor in = cursor_over(frames); in.rest.len;) {
        size_t len = cursor_number(&in, 3);
        uint64_t type = cursor_number(&in, 1);
        uint64_t flags = cursor_number(&in, 1);
        uint64_t stream = cursor_number(&in, 4);
        struct slice payload = cursor_bytes(&in, len);
        if (in.failed || (type > NGHTTP2_HEADERS && type != NGHTTP2_CONTINUATION))
            continue;

        struct said *said = message_on(&reading, stream);
        REQUIRE(!said->is_whole || type == NGHTTP2_CONTINUATION);
        said->is_whole |= flags & NGHTTP2_FLAG_END_STREAM;
        arena_append(arena, type == NGHTTP2_DATA ? &said->body : &block, payload);
        if (flags & NGHTTP2_FLAG_END_HEADERS) {
            take_block(&reading, said, inflater, block.len ? block : S(""));
            block = (struct slice){0};
        }
        check_length(said);
    }
    nghttp2_hd_inflate_del(inflater);
    return reading.first;
}
