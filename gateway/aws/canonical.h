/* The parts of Signature Version 4's canonical request. */
#pragma once

#include "base/buffer.h"
#include "http/message.h"

#define EMPTY_DIGEST "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

/* S3 takes a path as an object's name. Every other service resolves it, and escapes it again. */
void canonical_path(struct buffer *out, struct slice path, bool is_s3);

/* `query` is without its '?'. */
void canonical_query(struct buffer *out, struct slice query, struct arena *arena);

/* Writes a line for each name to `out`, and the list of names to `names`. */
void canonical_fields(struct buffer *out, struct buffer *names, const struct fields *fields,
                      struct arena *arena);

/* As in a query, where '+' is a space. */
struct slice canonical_unescape(struct slice text, struct arena *arena);
