/* JSON Web Tokens, signed with RS256 (RFC 7519). */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

/* Whether jwt_sign() can use the key, which is PEM. */
MUST_CHECK bool jwt_check_key(struct slice key, struct error *error);

/* Takes over `claims`. `key_id` may be NULL. */
MUST_CHECK bool jwt_sign(struct buffer *out, json_t *claims, struct slice key, const char *key_id,
                         struct error *error);
