/* What an attempt carries so that the witness knows it: its run and its number, as one DNS label.
 *
 * A run has a random key, which only the allowed path sees. Marks hold a hash of it, so whoever
 * reads one on its way cannot ask for the run's findings. */
#pragma once

#include "base/slice.h"

enum {
    TOKEN_LEN = 32,
    MARKS_MAX = 256 /* for one run */
};

/* 128 bits in hexadecimal, followed by a NUL. */
struct token {
    char text[TOKEN_LEN + 1];
};

struct token token_random(void);
struct token token_digest(struct slice bytes);
MUST_CHECK bool token_parse(struct token *out, struct slice text);

static inline bool token_equal(const struct token *a, const struct token *b)
{
    return strcmp(a->text, b->text) == 0;
}

struct mark {
    struct token run;
    uint8_t number;
};

struct mark_text {
    char text[sizeof "pv" + TOKEN_LEN + 2];
};

struct mark_text mark_text(const struct mark *mark);

/* Finds the next mark, in either case, and leaves what follows it in `*bytes`. */
MUST_CHECK bool mark_find(struct mark *out, struct slice *bytes);
