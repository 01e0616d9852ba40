#include "aws/key.h"

#include <stdlib.h>
#include <wolfssl/wolfcrypt/hmac.h>

#include "base/cursor.h"
#include "rules/slots.h"

enum {
    DAY_S = 24 * 60 * 60
};

struct day {
    char text[sizeof "YYYYMMDD"];
};

static struct day day_of(time_t time)
{
    struct day day = {0};
    struct tm tm;
    strftime(day.text, sizeof day.text, "%Y%m%d", gmtime_r(&time, &tm));
    return day;
}

struct slice aws_scope(time_t now, struct slice region, struct slice service, struct arena *arena)
{
    return slice_of(arena_printf(arena, "%s/%.*s/%.*s", day_of(now).text, SLICE_ARG(region),
                                 SLICE_ARG(service)));
}

bool aws_scope_is_valid(struct slice scope, time_t now)
{
    struct slice day = slice_split(&scope, '/');
    bool is_near = false;
    for (time_t time = now - DAY_S; time <= now + DAY_S; time += DAY_S)
        is_near |= slice_equal(day, slice_of(day_of(time).text));
    return is_near && slot_is_aws_name(slice_split(&scope, '/')) && slot_is_aws_name(scope);
}

/* `out` may be where the key is. */
static void hmac(struct slice key, struct slice text, uint8_t out[DIGEST_SIZE])
{
    Hmac state;
    if (wc_HmacInit(&state, NULL, INVALID_DEVID) != 0 ||
        wc_HmacSetKey(&state, WC_SHA256, (const byte *)key.data, (word32)key.len) != 0 ||
        wc_HmacUpdate(&state, (const byte *)text.data, (word32)text.len) != 0 ||
        wc_HmacFinal(&state, out) != 0)
        abort(); /* out of memory; see alloc.h */
    wc_HmacFree(&state);
    explicit_bzero(&state, sizeof state);
}

void aws_key_derive(const struct aws_credentials *credentials, struct slice scope,
                    struct buffer *out)
{
    uint8_t key[DIGEST_SIZE];
    struct buffer root = SECRET_BUFFER;
    buffer_add(&root, S("AWS4"));
    buffer_add(&root, credentials->secret_key);
    hmac(buffer_view(&root), slice_split(&scope, '/'), key);
    while (scope.len)
        hmac(slice_make(key, sizeof key), slice_split(&scope, '/'), key);
    hmac(slice_make(key, sizeof key), S("aws4_request"), key);

    buffer_add_blob(out, credentials->key_id, 2);
    buffer_add_blob(out, credentials->session_token, 2);
    buffer_add(out, slice_make(key, sizeof key));
    explicit_bzero(key, sizeof key);
    buffer_free(&root);
}

static struct aws_key take_key(struct cursor *in)
{
    struct aws_key key = {.key_id = cursor_blob(in, 2)};
    key.session_token = cursor_blob(in, 2);
    key.derived = cursor_bytes(in, DIGEST_SIZE);
    return key;
}

bool aws_key_is_whole(struct slice bytes)
{
    struct cursor in = cursor_over(bytes);
    take_key(&in);
    return cursor_finished(&in);
}

struct aws_key aws_key_read(struct slice bytes)
{
    struct cursor in = cursor_over(bytes);
    struct aws_key key = take_key(&in);
    assert(cursor_finished(&in));
    return key;
}

struct digest aws_key_sign(const uint8_t derived[DIGEST_SIZE], struct slice text)
{
    uint8_t sum[DIGEST_SIZE];
    hmac(slice_make(derived, DIGEST_SIZE), text, sum);
    return digest_from_bytes(sum);
}
