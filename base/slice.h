/* A borrowed run of bytes. It may hold NUL and does not end in one. The zero value is empty. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/compiler.h"

struct slice {
    const char *data;
    size_t len;
};

/* A string literal as an initialiser, and as a value. */
// clang-format off
#define SLICE_INIT(literal) {"" literal, sizeof(literal) - 1}
// clang-format on
#define S(literal) ((struct slice)SLICE_INIT(literal))

/* The arguments for "%.*s". */
#define SLICE_ARG(s) (int)(s).len, (s).len ? (s).data : ""

static inline struct slice slice_make(const void *data, size_t len)
{
    return (struct slice){data, len};
}

/* NULL gives the empty slice. */
static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, text ? strlen(text) : 0};
}

/* At most the first `len` bytes. */
static inline struct slice slice_first(struct slice s, size_t len)
{
    return (struct slice){s.data, size_min(s.len, len)};
}

static inline struct slice slice_skip(struct slice s, size_t len)
{
    assert(len <= s.len);
    return len ? (struct slice){s.data + len, s.len - len} : s;
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool slice_starts_with(struct slice s, struct slice prefix)
{
    return slice_equal(slice_first(s, prefix.len), prefix);
}

static inline bool slice_ends_with(struct slice s, struct slice suffix)
{
    return s.len >= suffix.len && slice_equal(slice_skip(s, s.len - suffix.len), suffix);
}

static inline char ascii_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

static inline char ascii_upper(char c)
{
    return (char)(c >= 'a' && c <= 'z' ? c - ('a' - 'A') : c);
}

static inline bool ascii_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool ascii_is_letter(char c)
{
    return ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z';
}

static inline bool ascii_is_control(char c)
{
    return (unsigned char)c < 0x20 || c == 0x7f;
}

/* The value of a hexadecimal digit, or -1. */
int ascii_hex_value(char c);

static inline bool slice_equal_nocase(struct slice a, struct slice b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (ascii_lower(a.data[i]) != ascii_lower(b.data[i]))
            return false;
    return true;
}

/* The offset of the first byte that is in `set`, or the length. NUL is in no set. */
size_t slice_find(struct slice s, const char *set);

static inline bool slice_has_any(struct slice s, const char *set)
{
    return slice_find(s, set) < s.len;
}

bool slice_has_control(struct slice s);

/* Whether every byte is a letter, a digit or in `others`. */
bool slice_is_word(struct slice s, const char *others);

/* Returns what precedes the first `separator` and leaves what follows it in `*rest`.
 * With no separator it returns everything and leaves nothing. */
struct slice slice_split(struct slice *rest, char separator);

/* Whether `word` is in the space-separated `list`. */
bool slice_is_among(struct slice word, const char *list);

/* Removes `prefix`, if `*s` starts with it in either case. */
bool slice_strip_prefix(struct slice *s, struct slice prefix);

/* Without spaces and tabs at either end. */
struct slice slice_trim(struct slice s);

/* Reads decimal digits and nothing else, up to `max`. */
MUST_CHECK bool slice_to_number(struct slice s, uint64_t max, uint64_t *out);

struct digits {
    char room[20];
};

/* `value` in base 10 or 16. The result borrows `digits`. */
static inline struct slice slice_of_number(struct digits *digits, uint64_t value, unsigned base)
{
    size_t first = sizeof digits->room;
    do {
        digits->room[--first] = "0123456789abcdef"[value % base];
        value /= base;
    } while (value);
    return slice_make(digits->room + first, sizeof digits->room - first);
}

/* Copies `s` and a NUL. Fails if that does not fit, or if `s` holds a NUL. */
MUST_CHECK bool slice_to_string(struct slice s, char *out, size_t size);
