#include "base/slice.h"

int ascii_hex_value(char c)
{
    if (ascii_is_digit(c))
        return c - '0';
    c = ascii_lower(c);
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

size_t slice_find(struct slice s, const char *set)
{
    for (; *set && s.len; set++) {
        const char *hit = memchr(s.data, *set, s.len);
        if (hit)
            s.len = (size_t)(hit - s.data);
    }
    return s.len;
}

bool slice_has_control(struct slice s)
{
    for (size_t i = 0; i < s.len; i++)
        if (ascii_is_control(s.data[i]))
            return true;
    return false;
}

bool slice_is_word(struct slice s, const char *others)
{
    for (size_t i = 0; i < s.len; i++) {
        char c = s.data[i];
        if (!ascii_is_letter(c) && !ascii_is_digit(c) && (c == '\0' || !strchr(others, c)))
            return false;
    }
    return true;
}

struct slice slice_split(struct slice *rest, char separator)
{
    const char *found = rest->len ? memchr(rest->data, separator, rest->len) : NULL;
    struct slice before = found ? slice_first(*rest, (size_t)(found - rest->data)) : *rest;
    *rest = slice_skip(*rest, size_min(before.len + 1, rest->len));
    return before;
}

bool slice_strip_prefix(struct slice *s, struct slice prefix)
{
    if (!slice_equal_nocase(slice_first(*s, prefix.len), prefix))
        return false;
    *s = slice_skip(*s, prefix.len);
    return true;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

struct slice slice_trim(struct slice s)
{
    while (s.len && is_blank(s.data[0]))
        s = slice_skip(s, 1);
    while (s.len && is_blank(s.data[s.len - 1]))
        s.len--;
    return s;
}

bool slice_to_number(struct slice s, uint64_t max, uint64_t *out)
{
    uint64_t value = 0;
    for (size_t i = 0; i < s.len; i++) {
        if (!ascii_is_digit(s.data[i]) || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, s.data[i] - '0', &value))
            return false;
    }
    *out = value;
    return s.len > 0 && value <= max;
}

bool slice_to_string(struct slice s, char *out, size_t size)
{
    if (s.len >= size || (s.len && memchr(s.data, '\0', s.len)))
        return false;
    if (s.len)
        memcpy(out, s.data, s.len);
    out[s.len] = '\0';
    return true;
}

bool slice_is_among(struct slice word, const char *list)
{
    for (struct slice rest = slice_of(list); rest.len;)
        if (slice_equal(slice_split(&rest, ' '), word))
            return true;
    return false;
}
