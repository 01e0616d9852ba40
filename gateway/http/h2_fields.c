/* Between HTTP/2's header blocks and neutral heads. */
#include "http/h2_session.h"
#include "rules/slots.h"

static void add(struct h2_block *block, struct slice name, struct slice value, bool is_sensitive)
{
    /* nghttp2 copies both, and lower-cases the name. */
    block->items[block->count++] = (nghttp2_nv){
        .name = (uint8_t *)name.data,
        .value = (uint8_t *)(value.len ? value.data : ""),
        .namelen = name.len,
        .valuelen = value.len,
        .flags = is_sensitive ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE,
    };
}

static struct slice decimal(uint64_t number, struct arena *arena)
{
    struct digits digits;
    return arena_copy(arena, slice_of_number(&digits, number, 10));
}

struct h2_block h2_block_make(const struct head *head, const struct fields *fields,
                              struct arena *arena)
{
    enum {
        ADDED_MAX = 6
    };
    struct h2_block block = {ARENA_NEW(arena, nghttp2_nv, fields->count + ADDED_MAX), 0};
    if (head && head->status) {
        add(&block, S(":status"), decimal(head->status, arena), false);
    } else if (head) {
        add(&block, S(":method"), head->method, false);
        add(&block, S(":scheme"), S("https"), false);
        add(&block, S(":authority"), head->authority, false);
        add(&block, S(":path"), head->target,
            slice_has_any(head->target, "?")); /* may hold a key */
        if (head->accepts_trailers)
            add(&block, S("te"), S("trailers"), false);
    }
    for (size_t i = 0; i < fields->count; i++)
        add(&block, fields->items[i].name, fields->items[i].value, fields->items[i].is_sensitive);
    if (head && head->has_length)
        add(&block, S("content-length"), decimal(head->length, arena), false);
    return block;
}

static bool is_over_limits(const struct h2_stream *stream)
{
    return stream->block_size > HEAD_SIZE_MAX || stream->field_count > HEAD_FIELDS_MAX;
}

static struct slice *place_in_head(struct h2_stream *stream, struct slice name)
{
    return slice_equal(name, S(":method"))      ? &stream->head.method
           : slice_equal(name, S(":path"))      ? &stream->head.target
           : slice_equal(name, S(":authority")) ? &stream->head.authority
           : slice_equal(name, S(":scheme"))    ? &stream->scheme
           : slice_equal(name, S("host"))       ? &stream->host
                                                : NULL;
}

void h2_block_take_field(struct h2_stream *stream, struct slice name, struct slice value,
                         bool is_sensitive)
{
    /* What counts is the size once decoded, as HTTP/1.1 would spell it. */
    stream->block_size += name.len + value.len + strlen(": \r\n");
    stream->field_count += name.data[0] != ':' || slice_equal(name, S(":authority"));
    if (is_over_limits(stream))
        return;

    struct head *head = &stream->head;
    struct slice *place = place_in_head(stream, name);
    uint64_t status = 0;
    if (place)
        *place = arena_copy(&stream->arena, value);
    else if (slice_equal(name, S(":status")))
        head->status = slice_to_number(value, 999, &status) ? (unsigned)status : 0;
    else if (slice_equal(name, S("content-length")))
        head->has_length = slice_to_number(value, INT64_MAX, &head->length);
    else if (slice_equal(name, S("te")))
        head->accepts_trailers = true; /* no other value is valid */
    else if (!slot_is_framing_header(name))
        fields_add(&head->fields, &stream->arena,
                   (struct field){arena_copy(&stream->arena, name),
                                  arena_copy(&stream->arena, value), is_sensitive});
}

/* RFC 9113 section 8.2.3: HTTP/1.1 has one Cookie field. */
static void join_cookies(struct fields *fields, struct arena *arena)
{
    struct slice joined = {0};
    size_t count = 0;
    for (size_t i = 0; i < fields->count; i++) {
        if (slice_equal(fields->items[i].name, S("cookie"))) {
            arena_append(arena, &joined, count++ ? S("; ") : S(""));
            arena_append(arena, &joined, fields->items[i].value);
        }
    }
    if (count > 1) {
        fields_remove(fields, S("cookie"));
        fields_add(fields, arena, (struct field){S("cookie"), joined, true});
    }
}

bool h2_block_finish(struct h2_stream *stream)
{
    join_cookies(&stream->head.fields, &stream->arena);
    return !is_over_limits(stream);
}

void h2_block_forget(struct h2_stream *stream)
{
    arena_free(&stream->arena);
    stream->head = (struct head){0};
    stream->scheme = stream->host = (struct slice){0};
    stream->block_size = stream->field_count = 0;
}
