/* The keys that Signature Version 4 derives, each for one day, region and service. */
#pragma once

#include <time.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "rules/digest.h"

/* "DAY/REGION/SERVICE". */
struct slice aws_scope(time_t now, struct slice region, struct slice service, struct arena *arena);

/* Whether that function could have given it, within a day of `now`. */
bool aws_scope_is_valid(struct slice scope, time_t now);

struct aws_credentials {
    struct slice key_id, secret_key, session_token;
};

/* It borrows what it was read from. */
struct aws_key {
    struct slice key_id, session_token;
    struct slice derived; /* DIGEST_SIZE bytes */
};

/* Appends the scope's key, as aws_key_read() takes it. */
void aws_key_derive(const struct aws_credentials *credentials, struct slice scope,
                    struct buffer *out);
bool aws_key_is_whole(struct slice bytes);
struct aws_key aws_key_read(struct slice bytes);

/* HMAC-SHA256. */
struct digest aws_key_sign(const uint8_t derived[DIGEST_SIZE], struct slice text);
