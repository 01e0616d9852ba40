/* Writing arbitrary bytes into text formats. */
#pragma once

#include "base/buffer.h"

/* A quoted JSON string in printable ASCII. Every other byte becomes \u00XX, so input that is not
 * UTF-8 survives, and nothing in the output can steer a terminal. */
void encode_json_string(struct buffer *out, struct slice bytes);

/* The same for an operator's own text: what is UTF-8 keeps its meaning, and is escaped as such. */
void encode_json_utf8(struct buffer *out, struct slice text);

/* Percent-encodes all but RFC 3986's unreserved characters. */
void encode_percent(struct buffer *out, struct slice bytes);

/* RFC 4648 section 4, padded. */
void encode_base64(struct buffer *out, struct slice bytes);

/* Its section 5, not padded. */
void encode_base64url(struct buffer *out, struct slice bytes);

/* The value of an Authorization header for the Basic scheme (RFC 7617). */
void encode_basic_login(struct buffer *out, struct slice user, struct slice password);
