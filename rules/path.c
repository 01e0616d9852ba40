#include "rules/path.h"

#include "base/buffer.h"
#include "base/encode.h"
#include "rules/url.h"

/* Bounds the work that one request can ask for: the bytes of all readings of an ambiguous path. */
enum {
    READINGS_SIZE_MAX = 16384
};

/* Each rewrite copies `in` to `out` as some server would see it, and never makes it longer. */
typedef void rewrite(struct slice in, struct buffer *out);

static void decode_except(struct slice in, struct buffer *out, struct slice kept)
{
    while (in.len) {
        size_t used = 3;
        int byte = url_escape_at(in);
        if (byte < 0 && in.len >= 6 && slice_equal_nocase(slice_first(in, 4), S("%u00"))) {
            byte = url_escape_at(slice_make((char[]){'%', in.data[4], in.data[5]}, 3)); /* IIS */
            used = 6;
        }
        if (byte < 0 || memchr(kept.data, byte, kept.len)) {
            byte = (unsigned char)in.data[0];
            used = 1;
        }
        buffer_add_char(out, (char)byte);
        in = slice_skip(in, used);
    }
}

static void decode_all_but_delimiters(struct slice in, struct buffer *out)
{
    decode_except(in, out, S("/\\;?#%\0"));
}

static void decode_all(struct slice in, struct buffer *out)
{
    decode_except(in, out, S(""));
}

static void turn_backslashes(struct slice in, struct buffer *out)
{
    for (size_t i = 0; i < in.len; i++)
        buffer_add_char(out, (char)(in.data[i] == '\\' ? '/' : in.data[i]));
}

static void drop_parameters(struct slice in, struct buffer *out)
{
    bool in_parameter = false;
    for (size_t i = 0; i < in.len; i++) {
        in_parameter = in.data[i] == ';' || (in_parameter && in.data[i] != '/');
        if (!in_parameter)
            buffer_add_char(out, in.data[i]);
    }
}

static void cut_at_parameter(struct slice in, struct buffer *out)
{
    buffer_add(out, slice_first(in, slice_find(in, ";")));
}

static void merge_slashes(struct slice in, struct buffer *out)
{
    for (size_t i = 0; i < in.len; i++)
        if (i == 0 || in.data[i] != '/' || in.data[i - 1] != '/')
            buffer_add_char(out, in.data[i]);
}

/* What a second parser sees once a first has decoded "%3F", "%23" or "%00". */
static void cut_at_terminator(struct slice in, struct buffer *out)
{
    buffer_add(out, slice_first(in, strnlen(in.data, slice_find(in, "?#"))));
}

static rewrite *const rewrites[] = {
    decode_all_but_delimiters, decode_all,    turn_backslashes,  drop_parameters,
    cut_at_parameter,          merge_slashes, cut_at_terminator,
};

/* "%2f" and "%2F" are the same to everyone (RFC 3986 section 6.2.2.1). */
static void capitalise_escapes(struct slice in, struct buffer *out)
{
    for (size_t i = 0, escape_end = 0; i < in.len; i++) {
        if (url_escape_at(slice_skip(in, i)) >= 0)
            escape_end = i + 3;
        buffer_add_char(out, (char)(i < escape_end ? ascii_upper(in.data[i]) : in.data[i]));
    }
}

/* Adds the rewritten `in` to `items` unless it is there already. False if there is no room. */
static bool add_rewritten(struct slice *items, size_t *count, size_t capacity, rewrite *apply,
                          struct slice in, struct arena *arena)
{
    struct buffer result = {0};
    apply(in, &result);
    bool is_known = false;
    for (size_t i = 0; i < *count && !is_known; i++)
        is_known = slice_equal(items[i], buffer_view(&result));

    bool fits = is_known || *count < capacity;
    if (!is_known && fits)
        items[(*count)++] = arena_copy(arena, buffer_view(&result));
    buffer_free(&result);
    return fits;
}

static bool has_dot_segment(struct slice path)
{
    /* C0 and C1 start the overlong UTF-8 spellings of '.' and '/'. */
    if (slice_has_any(path, "\xc0\xc1"))
        return true;
    while (path.len) {
        struct slice segment = slice_trim(slice_split(&path, '/'));
        if (slice_equal(segment, S(".")) || slice_equal(segment, S("..")))
            return true;
    }
    return false;
}

static bool is_ambiguous(struct slice path)
{
    return slice_has_any(path, "%;\\") || memmem(path.data, path.len, "//", 2);
}

static bool list_readings(struct path_readings *out, struct slice path, struct arena *arena)
{
    if (!is_ambiguous(path)) {
        out->items[out->count++] = path;
        return !has_dot_segment(path);
    }

    size_t size = 0;
    add_rewritten(out->items, &out->count, PATH_READINGS_MAX, capitalise_escapes, path, arena);
    for (size_t i = 0; i < out->count; i++) {
        size += out->items[i].len;
        if (size > READINGS_SIZE_MAX || has_dot_segment(out->items[i]))
            return false;
        for (size_t r = 0; r < COUNT_OF(rewrites); r++)
            if (!add_rewritten(out->items, &out->count, PATH_READINGS_MAX, rewrites[r],
                               out->items[i], arena))
                return false;
    }
    return true;
}

void path_read(struct path_readings *out, struct slice path, struct arena *arena)
{
    out->count = 0;
    out->is_unbounded = !list_readings(out, path, arena);
}

/* Removes a final "/" "**", and says whether there was one. */
static bool strip_subtree(struct slice *pattern)
{
    bool is_subtree = slice_ends_with(*pattern, S("/**"));
    pattern->len -= is_subtree ? 3 : 0;
    return is_subtree;
}

static const char *pattern_problem(struct slice text)
{
    if (!slice_starts_with(text, S("/")))
        return "must start with \"/\"";
    if (slice_has_any(text, "?#"))
        return "cannot hold a query or a fragment; the query is not part of the path";
    if (slice_has_any(text, ";\\") || memmem(text.data, text.len, "//", 2))
        return "cannot hold \";\", \"\\\" or \"//\", which origins read in several ways";
    if (slice_has_control(text) || has_dot_segment(text))
        return "cannot hold a dot segment or a control character";

    strip_subtree(&text);
    if (memmem(text.data, text.len, "**", 2))
        return "may have \"**\" only as its whole last segment";
    for (; text.len; text = slice_skip(text, 1))
        if (url_escape_at(text) == '*' || slice_starts_with(text, S("%u")))
            return "cannot hold \"%2A\" or \"%u\"";
    return NULL;
}

static void escape_as_clients_do(struct slice in, struct buffer *out)
{
    struct buffer escaped = {0};
    for (size_t i = 0; i < in.len; i++) {
        if (in.data[i] == ' ' || (unsigned char)in.data[i] >= 0x80)
            encode_percent(&escaped, slice_make(in.data + i, 1));
        else
            buffer_add_char(&escaped, in.data[i]);
    }
    capitalise_escapes(buffer_view(&escaped), out);
    buffer_free(&escaped);
}

bool path_pattern_parse(struct path_pattern *out, struct slice text, struct arena *arena,
                        struct error *error)
{
    const char *problem = pattern_problem(text);
    if (problem)
        return FAIL(error, "the path \"%.*s\" %s", SLICE_ARG(text), problem);

    const size_t room = COUNT_OF(out->forms);
    out->form_count = 0;
    add_rewritten(out->forms, &out->form_count, room, escape_as_clients_do, text, arena);
    out->text = out->forms[0];
    add_rewritten(out->forms, &out->form_count, room, decode_all_but_delimiters, out->text, arena);
    add_rewritten(out->forms, &out->form_count, room, decode_all, out->text, arena);
    return true;
}

static bool segment_matches(struct slice glob, struct slice text, bool loosely)
{
    size_t g = 0;
    size_t after_star = 0;
    size_t retry_from = 0;
    for (size_t t = 0; t < text.len;) {
        if (g < glob.len && glob.data[g] == '*') {
            after_star = ++g;
            retry_from = t;
        } else if (g < glob.len && (loosely ? ascii_lower(glob.data[g]) == ascii_lower(text.data[t])
                                            : glob.data[g] == text.data[t])) {
            g++;
            t++;
        } else if (after_star) {
            g = after_star;
            t = ++retry_from;
        } else {
            return false;
        }
    }
    while (g < glob.len && glob.data[g] == '*')
        g++;
    return g == glob.len;
}

struct slice path_take_segment(struct slice *path)
{
    struct slice rest = slice_skip(*path, 1);
    struct slice segment = slice_first(rest, slice_find(rest, "/"));
    *path = slice_skip(rest, segment.len);
    return segment;
}

struct slice path_form_stem(struct slice form)
{
    strip_subtree(&form);
    form.len -= slice_ends_with(form, S("/"));
    return form;
}

static bool form_matches(struct slice form, struct slice path, bool loosely)
{
    bool is_subtree = strip_subtree(&form);
    while (form.len && path.len)
        if (!segment_matches(path_take_segment(&form), path_take_segment(&path), loosely))
            return false;

    if (loosely && (slice_equal(form, S("/")) || slice_equal(path, S("/"))))
        return true;
    return form.len == 0 && (path.len == 0 || is_subtree);
}

bool path_pattern_matches(const struct path_pattern *pattern, struct slice reading, bool loosely)
{
    if (!slice_starts_with(reading, S("/")))
        return false;
    for (size_t i = 0; i < pattern->form_count; i++)
        if (form_matches(pattern->forms[i], reading, loosely))
            return true;
    return false;
}

static bool segments_overlap(struct slice a, struct slice b)
{
    if (!slice_has_any(a, "*"))
        return segment_matches(b, a, false);
    if (!slice_has_any(b, "*"))
        return segment_matches(a, b, false);

    /* With a star each, either can absorb the other's middle: only the two ends can conflict. */
    for (size_t i = 0; a.data[i] != '*' && b.data[i] != '*'; i++)
        if (a.data[i] != b.data[i])
            return false;
    for (size_t i = 1; a.data[a.len - i] != '*' && b.data[b.len - i] != '*'; i++)
        if (a.data[a.len - i] != b.data[b.len - i])
            return false;
    return true;
}

bool path_patterns_overlap(const struct path_pattern *a, const struct path_pattern *b)
{
    /* A path that matches under every reading matches when fully decoded. */
    struct slice left = a->forms[a->form_count - 1];
    struct slice right = b->forms[b->form_count - 1];
    bool left_is_subtree = strip_subtree(&left);
    bool right_is_subtree = strip_subtree(&right);

    while (left.len && right.len)
        if (!segments_overlap(path_take_segment(&left), path_take_segment(&right)))
            return false;
    return (left.len == 0 || right_is_subtree) && (right.len == 0 || left_is_subtree);
}

bool path_pattern_includes(const struct path_pattern *outer, const struct path_pattern *inner)
{
    /* A star of `inner` is taken for a letter, which only a star of `outer` can match. */
    bool includes =
        slice_ends_with(outer->text, S("/**")) || !slice_ends_with(inner->text, S("/**"));
    for (size_t i = 0; includes && i < inner->form_count; i++) {
        struct slice form = inner->forms[i];
        strip_subtree(&form);
        includes = form.len ? path_pattern_matches(outer, form, false)
                            : slice_equal(outer->text, inner->text);
    }
    return includes;
}
