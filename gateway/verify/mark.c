#include "verify/mark.h"

#include <stdio.h>

#include "base/random.h"
#include "rules/digest.h"

struct token token_digest(struct slice bytes)
{
    struct token token = {0};
    memcpy(token.text, digest_of(bytes).text, TOKEN_LEN);
    return token;
}

struct token token_random(void)
{
    uint8_t bytes[TOKEN_LEN];
    random_fill(bytes, sizeof bytes);
    return token_digest(slice_make(bytes, sizeof bytes));
}

bool token_parse(struct token *out, struct slice text)
{
    *out = (struct token){0};
    if (text.len != TOKEN_LEN)
        return false;
    for (size_t i = 0; i < TOKEN_LEN; i++) {
        if (ascii_hex_value(text.data[i]) < 0)
            return false;
        out->text[i] = ascii_lower(text.data[i]);
    }
    return true;
}

struct mark_text mark_text(const struct mark *mark)
{
    struct mark_text out;
    snprintf(out.text, sizeof out.text, "pv%s%02x", mark->run.text, mark->number);
    return out;
}

bool mark_find(struct mark *out, struct slice *bytes)
{
    const size_t len = sizeof(struct mark_text) - 1;
    for (; bytes->len >= len; *bytes = slice_skip(*bytes, 1)) {
        struct slice rest = *bytes;
        if (!slice_strip_prefix(&rest, S("pv")) ||
            !token_parse(&out->run, slice_first(rest, TOKEN_LEN)))
            continue;
        int high = ascii_hex_value(rest.data[TOKEN_LEN]);
        int low = ascii_hex_value(rest.data[TOKEN_LEN + 1]);
        if (high < 0 || low < 0)
            continue;
        out->number = (uint8_t)(high * 16 + low);
        *bytes = slice_skip(*bytes, len);
        return true;
    }
    return false;
}
