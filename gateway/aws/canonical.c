#include "aws/canonical.h"

#include <stdlib.h>

#include "base/encode.h"
#include "rules/url.h"

/* Takes one character off `*text`, decoding an escape. */
static char take_character(struct slice *text)
{
    int escaped = url_escape_at(*text);
    char c = (char)(escaped < 0 ? text->data[0] : escaped);
    *text = slice_skip(*text, escaped < 0 ? 1 : 3);
    return c;
}

struct slice canonical_unescape(struct slice text, struct arena *arena)
{
    char *plain = arena_alloc(arena, text.len + 1);
    size_t len = 0;
    while (text.len)
        plain[len++] = (char)(slice_strip_prefix(&text, S("+")) ? ' ' : take_character(&text));
    return slice_make(plain, len);
}

static void add_object_name(struct buffer *out, struct slice path)
{
    while (path.len) {
        if (slice_strip_prefix(&path, S("/")))
            buffer_add_char(out, '/');
        else
            encode_percent(out, slice_make(&(char){take_character(&path)}, 1));
    }
}

/* RFC 3986 section 5.2.4, and empty segments go too. */
static void add_resolved_path(struct buffer *out, struct slice path)
{
    size_t root = out->end - out->start;
    for (struct slice rest = path; rest.len;) {
        struct slice segment = slice_split(&rest, '/');
        if (slice_equal(segment, S(".."))) {
            while (buffer_len(out) > root && out->data[--out->end] != '/')
                continue;
        } else if (segment.len && !slice_equal(segment, S("."))) {
            buffer_add_char(out, '/');
            encode_percent(out, segment);
        }
    }
    if (buffer_len(out) == root || slice_ends_with(path, S("/")))
        buffer_add_char(out, '/');
}

void canonical_path(struct buffer *out, struct slice path, bool is_s3)
{
    (is_s3 ? add_object_name : add_resolved_path)(out, path);
}

struct pair {
    struct slice key, value;
    size_t position; /* fields of one name keep their order */
};

static int compare_slices(struct slice a, struct slice b)
{
    size_t shared = size_min(a.len, b.len);
    int order = shared ? memcmp(a.data, b.data, shared) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static int compare_pairs(const void *first, const void *second)
{
    const struct pair *a = first;
    const struct pair *b = second;
    int order = compare_slices(a->key, b->key);
    if (order == 0)
        order = (a->position > b->position) - (a->position < b->position);
    return order ? order : compare_slices(a->value, b->value);
}

static struct slice escape_afresh(struct slice text, struct buffer *scratch, struct arena *arena)
{
    buffer_clear(scratch);
    encode_percent(scratch, canonical_unescape(text, arena));
    return arena_copy(arena, buffer_view(scratch));
}

void canonical_query(struct buffer *out, struct slice query, struct arena *arena)
{
    struct pair *pairs = ARENA_NEW(arena, struct pair, query.len / 2 + 1);
    struct buffer scratch = {0};
    size_t count = 0;
    while (query.len) {
        struct slice item = slice_split(&query, '&');
        if (item.len == 0)
            continue;
        pairs[count].key = escape_afresh(slice_split(&item, '='), &scratch, arena);
        pairs[count++].value = escape_afresh(item, &scratch, arena);
    }
    buffer_free(&scratch);

    qsort(pairs, count, sizeof *pairs, compare_pairs);
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s%s=%s", i ? "&" : "", pairs[i].key.data, pairs[i].value.data);
}

/* With each run of spaces as one, and none at the ends. */
static void add_field_value(struct buffer *out, struct slice value)
{
    for (value = slice_trim(value); value.len;) {
        size_t len = slice_find(value, " \t");
        buffer_add(out, slice_first(value, len));
        value = slice_trim(slice_skip(value, len));
        buffer_add(out, value.len ? S(" ") : S(""));
    }
}

void canonical_fields(struct buffer *out, struct buffer *names, const struct fields *fields,
                      struct arena *arena)
{
    struct pair *pairs = ARENA_NEW(arena, struct pair, fields->count);
    for (size_t i = 0; i < fields->count; i++) {
        struct slice name = arena_copy(arena, fields->items[i].name);
        for (char *c = (char *)name.data; *c; c++)
            *c = ascii_lower(*c);
        pairs[i] = (struct pair){name, fields->items[i].value, i};
    }
    qsort(pairs, fields->count, sizeof *pairs, compare_pairs);

    for (size_t i = 0; i < fields->count; i++) {
        if (i > 0 && slice_equal(pairs[i].key, pairs[i - 1].key)) {
            buffer_add_char(out, ',');
        } else {
            buffer_printf(out, "%s%s:", i ? "\n" : "", pairs[i].key.data);
            buffer_printf(names, "%s%s", i ? ";" : "", pairs[i].key.data);
        }
        add_field_value(out, pairs[i].value);
    }
    buffer_add_char(out, '\n');
}
